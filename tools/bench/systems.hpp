#pragma once

// Each way of running a Workload. A Runner runs it once and waits; the workload must outlive it.

#include <launcher/launcher.hpp>

#include "workload.hpp"

namespace bench {

using Runner = std::function<void()>;

/// One thread launches each node on its column's stream. For workloads of chains only.
Runner raw_loop(const Workload& workload);
/// A CUDA graph built node by node, with the true edges.
Runner graph_of_nodes(const Workload& workload);
/// A CUDA graph captured from a stream for each column.
Runner graph_of_streams(const Workload& workload);

/// Opaque lambdas over the workload's own memory.
launcher::Graph to_graph(const Workload& workload);
/// These two never fuse, so that each task is a launch.
Runner launcher_in(launcher::Mode mode, launcher::Launcher& launcher, const launcher::Graph& graph);
/// Runs the graph until `auto` has settled. `chosen` gets its mode and how many runs that took.
Runner launcher_settled(launcher::Launcher& launcher, const launcher::Graph& graph,
                        std::string& chosen);

/// These two build their graph anew on every run.
Runner taskflow_first_run(const Workload& workload);
Runner cudastf_streams(const Workload& workload);
Runner taskflow_replay(const Workload& workload);

}  // namespace bench
