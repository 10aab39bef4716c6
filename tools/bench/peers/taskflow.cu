#include <taskflow/cuda/cudaflow.hpp>

#include "../systems.hpp"

namespace bench {
namespace {

std::shared_ptr<tf::cudaGraphExec> build(const Workload& workload) {
  using Kernel = void (*)(StepArguments);
  const auto kernel = reinterpret_cast<Kernel>(const_cast<void*>(step_kernel()));
  tf::cudaGraph graph;
  std::vector<tf::cudaTask> tasks;
  tasks.reserve(workload.nodes.size());
  for (const Node& node : workload.nodes) {
    tf::cudaTask task = graph.kernel(workload.blocks, kThreads, 0, kernel, node.arguments);
    for (const std::size_t parent : node.parents) tasks[parent].precede(task);
    tasks.push_back(task);
  }
  return std::make_shared<tf::cudaGraphExec>(graph);
}

}  // namespace

Runner taskflow_first_run(const Workload& workload) {
  // Each graph is kept for a while, so that destroying it is seldom part of a timed run.
  using Kept = std::vector<std::shared_ptr<tf::cudaGraphExec>>;
  return [&workload, stream = std::make_shared<tf::cudaStream>(), kept = Kept()]() mutable {
    if (kept.size() == 8) kept.clear();
    stream->run(*kept.emplace_back(build(workload))).synchronize();
  };
}

Runner taskflow_replay(const Workload& workload) {
  return [exec = build(workload), stream = std::make_shared<tf::cudaStream>()] {
    stream->run(*exec).synchronize();
  };
}

}  // namespace bench
