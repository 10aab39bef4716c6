#include "launcher/plan.hpp"

#include <algorithm>

#include "graph/edges.hpp"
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

}  // namespace

PlanSummary describe_plan(const Graph& graph) {
  const auto structure = graph::Access::structure(graph);
  const graph::Adjacency edges = graph::infer_edges(*structure);
  const plan::Dag dag(edges);
  const plan::Plan plan = make_plan(dag, first_child(dag, plan::guess_weights(*structure)));
  const plan::MemoryPlan memory = plan_memory(*structure, dag, {});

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
