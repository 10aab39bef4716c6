#include "systems.hpp"

#include <fmt/core.h>

namespace bench {
namespace {

using Streams = std::vector<std::shared_ptr<CUstream_st>>;

Streams make_streams(std::size_t count) {
  Streams streams(count);
  for (auto& stream : streams) stream = make_stream();
  return streams;
}

Runner replay(cudaGraph_t graph) {
  cudaGraphExec_t raw = nullptr;
  check(cudaGraphInstantiate(&raw, graph, 0));
  check(cudaGraphDestroy(graph));
  return
      [exec = std::shared_ptr<CUgraphExec_st>(raw, cudaGraphExecDestroy), stream = make_stream()] {
        check(cudaGraphLaunch(exec.get(), stream.get()));
        check(cudaStreamSynchronize(stream.get()));
      };
}

}  // namespace

Runner raw_loop(const Workload& workload) {
  return [&workload, streams = make_streams(workload.columns)] {
    for (const Node& node : workload.nodes) workload.launch(node, streams[node.column].get());
    for (const auto& stream : streams) check(cudaStreamSynchronize(stream.get()));
  };
}

Runner graph_of_nodes(const Workload& workload) {
  cudaGraph_t graph = nullptr;
  check(cudaGraphCreate(&graph, 0));
  std::vector<cudaGraphNode_t> added;
  for (const Node& node : workload.nodes) {
    std::vector<cudaGraphNode_t> parents;
    parents.reserve(node.parents.size());
    for (const std::size_t parent : node.parents) parents.push_back(added[parent]);
    StepArguments arguments = node.arguments;
    void* argument = &arguments;
    const cudaKernelNodeParams kernel{
        const_cast<void*>(step_kernel()), workload.blocks, kThreads, 0, &argument, nullptr};
    check(cudaGraphAddKernelNode(&added.emplace_back(), graph, parents.data(), parents.size(),
                                 &kernel));
  }
  return replay(graph);
}

Runner graph_of_streams(const Workload& workload) {
  const Streams streams = make_streams(workload.columns);
  std::vector<std::shared_ptr<CUevent_st>> events;
  const auto mark = [&](std::size_t column) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    events.emplace_back(event, cudaEventDestroy);
    check(cudaEventRecord(event, streams[column].get()));
    return event;
  };
  check(cudaStreamBeginCapture(streams[0].get(), cudaStreamCaptureModeThreadLocal));
  for (std::size_t column = 1; column < streams.size(); ++column) {
    check(cudaStreamWaitEvent(streams[column].get(), mark(0)));
  }
  std::vector<cudaEvent_t> done;
  for (const Node& node : workload.nodes) {
    for (const std::size_t parent : node.parents) {
      if (workload.nodes[parent].column == node.column) continue;
      check(cudaStreamWaitEvent(streams[node.column].get(), done[parent]));
    }
    workload.launch(node, streams[node.column].get());
    done.push_back(mark(node.column));
  }
  for (std::size_t column = 1; column < streams.size(); ++column) {
    check(cudaStreamWaitEvent(streams[0].get(), mark(column)));
  }
  cudaGraph_t graph = nullptr;
  check(cudaStreamEndCapture(streams[0].get(), &graph));
  return replay(graph);
}

launcher::Graph to_graph(const Workload& workload) {
  launcher::Graph graph;
  const auto cells = static_cast<std::int64_t>(workload.cells);
  const launcher::BufferId all = graph.wrap(workload.cell(0), {cells, kCellFloats});
  std::vector<launcher::BufferId> views(workload.cells);
  for (std::size_t i = 0; i < views.size(); ++i) {
    views[i] = graph.view(all, i * kCellFloats * sizeof(float), {{kCellFloats}});
  }
  for (const Node& node : workload.nodes) {
    launcher::TaskSpec spec{.writes = {views[node.out]}, .traits = {.replayable = true}};
    spec.reads.reserve(node.in.size());
    for (const std::size_t input : node.in) spec.reads.push_back(views[input]);
    graph.add_task(std::move(spec), [&workload, &node](const launcher::TaskContext& task) {
      workload.launch(node, task.stream);
    });
  }
  return graph;
}

Runner launcher_in(launcher::Mode mode, launcher::Launcher& launcher,
                   const launcher::Graph& graph) {
  return [&launcher, mode, program = launcher.prepare(graph)] {
    const launcher::JobResult result = launcher.run(
        program, {.mode = mode, .fusion = launcher::Fusion::kOff, .read_outputs = false});
    if (mode != launcher::Mode::kAuto && result.mode != mode) {
      throw std::runtime_error(result.warnings.back());
    }
  };
}

Runner launcher_settled(launcher::Launcher& launcher, const launcher::Graph& graph,
                        std::string& chosen) {
  const launcher::Program program = launcher.prepare(graph);
  launcher::JobResult result;
  int runs = 0;
  for (; !result.settled; ++runs) {
    result = launcher.run(program, {.fusion = launcher::Fusion::kOff, .read_outputs = false});
  }
  chosen = fmt::format("auto ({} after {} runs)", to_string(result.mode), runs - 1);
  return launcher_in(launcher::Mode::kAuto, launcher, graph);
}

}  // namespace bench
