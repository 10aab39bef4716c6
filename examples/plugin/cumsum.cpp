// A plugin that adds `cumsum`, the running total of a float32 vector.
#include "cumsum.hpp"

#include <launcher/launcher.hpp>
#include <numeric>

namespace {

launcher::OpSignature infer(const launcher::OpCall& call) {
  const auto* in =
      call.inputs.size() == 1 ? std::get_if<launcher::TensorType>(call.inputs.data()) : nullptr;
  if (in == nullptr || in->dtype != launcher::DType::kFloat32 || in->shape.size() != 1) {
    throw launcher::Error(launcher::ErrorCode::kInvalidDag, "cumsum takes one float32 vector");
  }
  return {.outputs = {*in}, .traits = {.replayable = true}};
}

launcher::PreparedOp cumsum_on_cpu(const launcher::OpCall& call,
                                   launcher::PrepareContext& /*context*/) {
  return {[count = call.outputs[0].elements()](const launcher::TaskContext& task) {
    task.stream.enqueue([count, in = task.in<float>(0), out = task.out<float>()] {
      std::inclusive_scan(in, in + count, out);
    });
  }};
}

}  // namespace

LAUNCHER_PLUGIN(registry) {
  launcher::Operation cumsum{.name = "cumsum", .infer = infer, .cpu = cumsum_on_cpu};
#if LAUNCHER_HAS_CUDA
  cumsum.cuda = cumsum_on_cuda;
#endif
  registry.add(std::move(cumsum));
}
