// Each group of connected pointwise tasks becomes one generated kernel: by itself, as the epilogue
// of small products, or around the reductions of rows.
#include "passes/fuse/fuse.hpp"

#include "codegen/tiling.hpp"
#include "ops/builtins.hpp"
#include "ops/call.hpp"
#include "passes/edges.hpp"
#include "passes/fuse/groups.hpp"

namespace launcher::passes {
namespace {

using codegen::Kernel;
using fuse::Group;

float guess_cost_us(const Kernel& kernel) {
  if (kernel.products) {
    const codegen::ProductShape shape(kernel, 1, true);
    return static_cast<float>(codegen::best_tiling(shape).estimate_us(shape));
  }
  double bytes = 0;
  for (std::size_t i = 0; i < kernel.operand_count(); ++i) {
    const Kernel::Operand& operand = kernel.operand(i);
    auto own = static_cast<double>(size_of(operand.dtype));
    for (std::size_t d = 0; d < kernel.shape.size(); ++d) {
      if (operand.strides[d] != 0) own *= static_cast<double>(kernel.shape[d]);
    }
    bytes += own;
  }
  return ops::estimate_us(bytes);
}

// A class with a name, so that a task's kernels can be found again.
struct OnCpu {
  std::shared_ptr<const codegen::Kernels> kernels;

  PreparedOp operator()(const OpCall& /*call*/, PrepareContext& /*context*/) const {
    return prepare_on_cpu(kernels);
  }
};

StructurePtr fuse_around(fuse::Around around, const StructurePtr& input,
                         const std::atomic<bool>* stop) {
  const graph::Adjacency edges = needed_edges(*input);
  const std::vector<Group> groups = fuse::find_groups(*input, edges, stop, around);
  if (groups.empty()) return nullptr;

  std::vector<const Group*> group_of(input->tasks.size());
  for (const Group& group : groups) {
    for (const std::uint32_t task : group.tasks) group_of[task] = &group;
  }
  Rewrite rewrite(input, edges);
  for (std::uint32_t task = 0; task < group_of.size(); ++task) {
    if (const Group* group = group_of[task]; group == nullptr) {
      rewrite.keep(task);
    } else if (task == group->tasks.back()) {
      codegen::Kernels kernels{group->kernel};
      kernels[0].is_loose = input->hooks && input->hooks->has_siblings;
      rewrite.replace(group->tasks,
                      task_for(std::move(kernels), group->reads, group->writes, rewrite));
    }
  }
  return std::move(rewrite).finish();
}

}  // namespace

graph::Task task_for(codegen::Kernels kernels, std::vector<BufferId> reads,
                     std::vector<BufferId> writes, Rewrite& rewrite) {
  const float cost_us = guess_cost_us(kernels.front());
  const auto shared = std::make_shared<const codegen::Kernels>(std::move(kernels));
  const std::uint32_t call =
      rewrite.add_call({.name = "fused",
                        .cpu = OnCpu{shared},
                        .cuda = LAUNCHER_IF_CUDA([shared](const OpCall&, PrepareContext& context) {
                          return prepare_on_gpu(shared, context);
                        })});
  return {.reads = std::move(reads),
          .writes = std::move(writes),
          .traits = {.replayable = true, .early_launch = true, .cost_us = cost_us},
          .call = call};
}

const codegen::Kernels* kernels_of(const graph::Structure& structure, std::size_t task) {
  const std::uint32_t call = structure.tasks[task].call;
  const auto* prepare =
      call != graph::kNone ? structure.calls[call].operation->cpu.target<OnCpu>() : nullptr;
  return prepare != nullptr ? prepare->kernels.get() : nullptr;
}

StructurePtr fuse_convolutions(const StructurePtr& input, const std::atomic<bool>* stop) {
  return fuse_around(fuse::Around::kConvolutions, input, stop);
}

StructurePtr fuse_products(const StructurePtr& input, const std::atomic<bool>* stop) {
  return fuse_around(fuse::Around::kProducts, input, stop);
}

StructurePtr fuse_rows(const StructurePtr& input, const std::atomic<bool>* stop) {
  return fuse_around(fuse::Around::kRows, input, stop);
}

StructurePtr fuse_long_rows(const StructurePtr& input, const std::atomic<bool>* stop) {
  return fuse_around(fuse::Around::kLongRows, input, stop);
}

StructurePtr fuse_pointwise(const StructurePtr& input, const std::atomic<bool>* stop) {
  return fuse_around(fuse::Around::kNothing, input, stop);
}

}  // namespace launcher::passes
