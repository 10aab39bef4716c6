#include "launcher/plan.hpp"

#include <algorithm>

#include "graph/edges.hpp"
#include "graph/meaning.hpp"
#include "passes/fuse/fuse.hpp"
#include "passes/pipeline.hpp"
#include "plan/memory.hpp"
#include "plan/plan.hpp"

namespace launcher {
namespace {

std::vector<TaskId> sorted_ids(std::span<const std::uint32_t> tasks) {
  std::vector<TaskId> ids(tasks.size());
  std::ranges::transform(tasks, ids.begin(), [](std::uint32_t task) { return TaskId{task}; });
  std::ranges::sort(ids);
  return ids;
}

std::vector<BufferId> unstored_by(const graph::Structure& fused, std::size_t task) {
  std::vector<BufferId> unstored;
  for (const std::uint32_t member : fused.stands_for[task]) {
    for (const BufferId id : fused.origin->tasks[member].writes) {
      if (std::ranges::count(fused.tasks[task].writes, id) + std::ranges::count(unstored, id) ==
          0) {
        unstored.push_back(id);
      }
    }
  }
  return unstored;
}

PassSummary summarize(std::string_view pass, const graph::Structure& structure) {
  const auto names = [&](const std::vector<BufferId>& ids) {
    std::vector<std::string> all(ids.size());
    std::ranges::transform(ids, all.begin(), [&](BufferId id) {
      return structure.buffer_name(structure.buffer(id).root);
    });
    return all;
  };
  PassSummary summary{.pass = std::string(pass), .peak_bytes = plan::peak_device_bytes(structure)};
  graph::Meanings meanings(structure);
  for (std::uint32_t i = 0; i < structure.tasks.size(); ++i) {
    const graph::Task& task = structure.tasks[i];
    summary.tasks.push_back(
        {structure.task_name(i), std::string(structure.op_name(i)),
         std::string(kind_of(meanings[i])), names(task.reads), names(task.writes),
         structure.origin ? sorted_ids(structure.stands_for[i]) : std::vector{TaskId{i}}});
  }
  return summary;
}

}  // namespace

std::vector<PassSummary> describe_passes(const Graph& graph) {
  passes::StructurePtr structure = graph::Access::structure(graph);
  std::vector<PassSummary> summaries{summarize("", *structure)};
  for (const passes::Pass& pass : passes::all()) {
    if (passes::StructurePtr changed = pass.run(structure, nullptr)) {
      structure = std::move(changed);
      summaries.push_back(summarize(pass.name, *structure));
    } else {
      summaries.push_back({.pass = std::string(pass.name), .changed = false});
    }
  }
  return summaries;
}

FusionSummary describe_fusion(const Graph& graph) {
  const auto origin = graph::Access::structure(graph);
  const passes::Rewritten fused = passes::run(passes::all(), ~0U, origin);
  const graph::Structure& structure = *fused.structure;
  FusionSummary summary{.tasks = structure.tasks.size(),
                        .peak_bytes = plan::peak_device_bytes(structure)};
  for (std::size_t i = 0; i < passes::all().size(); ++i) {
    if ((fused.applied >> i & 1U) != 0) summary.passes.emplace_back(passes::all()[i].name);
  }
  for (std::size_t task = 0; task < structure.tasks.size(); ++task) {
    if (!passes::is_group(structure, task)) continue;
    summary.groups.push_back(
        {sorted_ids(structure.stands_for[task]), unstored_by(structure, task)});
  }
  return summary;
}

PlanSummary describe_plan(const Graph& graph) {
  const auto structure = graph::Access::structure(graph);
  const graph::Adjacency edges = graph::infer_edges(*structure);
  const plan::Dag dag(edges);
  const plan::Plan plan = make_plan(dag, first_child(dag, plan::guess_weights(*structure)));
  const plan::MemoryPlan memory = plan_memory(*structure, dag, plan::scratch_of_bodies(*structure));

  const bool empty = dag.size() == 0;
  PlanSummary summary{.streams = empty ? 0 : plan.streams.rows(),
                      .chains = empty ? 0 : plan.chains.size(),
                      .waits = plan.waits.entries(),
                      .peak_bytes = memory.block_bytes[plan::block_of(Memory::kDevice)],
                      .unshared_bytes = memory.unshared_bytes};
  summary.tasks.reserve(dag.size());
  for (std::uint32_t task = 0; task < dag.size(); ++task) {
    summary.tasks.push_back({structure->task_name(task), std::string(structure->op_name(task)),
                             plan.stream_of[task], plan.chain_of[task], sorted_ids(edges[task]),
                             sorted_ids(plan.waits[task])});
  }
  return summary;
}

}  // namespace launcher
