#include "fuse/fuse.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "fuse/groups.hpp"
#include "graph/edges.hpp"
#include "ops/builtins.hpp"
#include "ops/call.hpp"

namespace launcher::fuse {
namespace {

using graph::Structure;

float guess_cost_us(const Kernel& kernel) {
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

// Adds the group's call to `fused`, and gives its task.
graph::Task task_for(const Group& group, Structure& fused) {
  const auto kernel = std::make_shared<const Kernel>(group.kernel);
  fused.calls.push_back({std::make_shared<const Operation>(
      Operation{.name = "fused",
                .cpu = [kernel](const OpCall&, PrepareContext&) { return prepare_on_cpu(kernel); },
                .cuda = LAUNCHER_IF_CUDA([kernel](const OpCall&, PrepareContext& context) {
                  return prepare_on_gpu(kernel, context);
                })})});
  std::string id = fused.origin->task_name(group.tasks.back());
  if (group.tasks.size() > 1) id += fmt::format(" (fused with {} more)", group.tasks.size() - 1);
  return {.id = std::move(id),
          .reads = group.reads,
          .writes = group.writes,
          .traits = {.replayable = true, .early_launch = true, .cost_us = guess_cost_us(*kernel)},
          .call = static_cast<std::uint32_t>(fused.calls.size() - 1)};
}

// Buffers alone no longer show every edge, now that some are not stored.
void keep_edges(const graph::Adjacency& edges, Structure& fused) {
  std::vector<TaskId> place(edges.rows());
  for (std::uint32_t task = 0; task < fused.tasks.size(); ++task) {
    for (const std::uint32_t member : fused.stands_for[task]) place[member] = TaskId{task};
    std::vector<TaskId>& after = fused.tasks[task].after;
    after.clear();
    for (const std::uint32_t member : fused.stands_for[task]) {
      for (const std::uint32_t parent : edges[member]) {
        if (place[parent] != TaskId{task}) after.push_back(place[parent]);
      }
    }
  }
}

}  // namespace

std::shared_ptr<const Structure> fuse(std::shared_ptr<const Structure> structure,
                                      const std::atomic<bool>* stop) {
  const graph::Adjacency edges = graph::infer_edges(*structure);
  const std::vector<Group> groups = find_groups(*structure, edges, stop);
  if (groups.empty()) return nullptr;

  const auto fused = std::make_shared<Structure>();
  fused->origin = std::move(structure);
  const Structure& origin = *fused->origin;
  fused->buffers = origin.buffers;
  fused->buffers_by_name = origin.buffers_by_name;
  fused->calls = origin.calls;
  fused->outputs = origin.outputs;
  fused->outputs_by_name = origin.outputs_by_name;
  fused->hooks = origin.hooks;
  // By reference, since a function may have state.
  for (const TaskFunction& function : origin.functions) {
    fused->functions.emplace_back(std::cref(function));
  }
  fused->formulas = origin.formulas;

  std::vector<const Group*> group_of(origin.tasks.size());
  for (const Group& group : groups) {
    for (const std::uint32_t task : group.tasks) group_of[task] = &group;
  }
  for (std::uint32_t task = 0; task < origin.tasks.size(); ++task) {
    if (const Group* group = group_of[task]; group == nullptr) {
      fused->tasks.emplace_back(origin.tasks[task]).id = origin.task_name(task);
      fused->stands_for.add_row({&task, 1});
    } else if (task == group->tasks.back()) {
      fused->tasks.push_back(task_for(*group, *fused));
      fused->stands_for.add_row(group->tasks);
    }
  }
  keep_edges(edges, *fused);
  return fused;
}

}  // namespace launcher::fuse
