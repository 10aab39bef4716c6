#include "ops/builtins.hpp"

#include <algorithm>

#include "ops/call.hpp"
#include "ops/kernel/operation.hpp"

namespace launcher {
namespace {

// The graph turns these into transfers, so they have nothing to launch.
Operation transfer_operation(const char* name) {
  return {.name = name, .infer = [name](const OpCall& call) {
            const TensorType& in = ops::only_input(name, call);
            constexpr float kBusBytesPerUs = 40e3F;
            const float cost_us = 5 + static_cast<float>(in.size_bytes()) / kBusBytesPerUs;
            return OpSignature{{in}, {.cost_us = cost_us}};
          }};
}

Operation::Prepare unless_empty(Operation::Prepare prepare) {
  if (!prepare) return nullptr;
  return [prepare = std::move(prepare)](const OpCall& call, PrepareContext& context) {
    const bool empty = call.outputs.size() == 1 && call.outputs[0].elements() == 0;
    return empty ? PreparedOp{[](const TaskContext&) {}} : prepare(call, context);
  };
}

std::vector<Operation> builtin_operations() {
  std::vector<Operation> all{ops::matmul_operation(), ops::delay_operation(),
                             ops::kernel_operation({}), transfer_operation("upload"),
                             transfer_operation("download")};
  for (auto* family : {ops::pointwise_operations, ops::reduce_operations, ops::rearrange_operations,
                       ops::logic_operations, ops::indexing_operations, ops::norm_operations}) {
    std::ranges::move(family(), std::back_inserter(all));
  }
  for (Operation& operation : all) {
    operation.cpu = unless_empty(std::move(operation.cpu));
    operation.cuda = unless_empty(std::move(operation.cuda));
  }
  return all;
}

}  // namespace

Operation ops::on_both(Operation operation,
                       std::function<PreparedOp(const OpCall&, DeviceKind)> prepare) {
  operation.cuda = LAUNCHER_IF_CUDA(
      [prepare](const OpCall& call, PrepareContext&) { return prepare(call, DeviceKind::kCuda); });
  operation.cpu = [prepare = std::move(prepare)](const OpCall& call, PrepareContext&) {
    return prepare(call, DeviceKind::kCpu);
  };
  return operation;
}

Registry::Registry() {
  // Plans are found again by the identity of their operations, so all registries share these.
  static const std::shared_ptr<const Table> builtins = [] {
    auto table = std::make_shared<Table>();
    for (Operation& operation : builtin_operations()) {
      auto shared = std::make_shared<const Operation>(std::move(operation));
      table->emplace(shared->name, shared);
    }
    return table;
  }();
  table_ = builtins;
}

}  // namespace launcher
