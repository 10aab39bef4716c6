#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "launcher/graph.hpp"

namespace launcher {

struct PlannedTask {
  std::string id;
  std::string op;
  /// Counted within the plan; each run maps these to streams that are free.
  std::size_t stream = 0;
  /// A chain is a run of tasks on one stream that one worker launches.
  std::size_t chain = 0;
  /// The tasks that must finish first, from reads, writes and `after`.
  std::vector<TaskId> depends_on;
  /// Those among them that cost an event; the order of the streams implies the rest.
  std::vector<TaskId> waits_for;
};

/// How a graph's first run is laid out.
struct PlanSummary {
  /// By index_of(TaskId).
  std::vector<PlannedTask> tasks;
  std::size_t streams = 0;
  std::size_t chains = 0;
  std::size_t waits = 0;
  /// Device memory for one run, apart from the caller's own and from operations' scratch.
  std::size_t peak_bytes = 0;
  /// The same if no temporaries shared storage.
  std::size_t unshared_bytes = 0;
};

/// Needs no device.
PlanSummary describe_plan(const Graph& graph);

/// Tasks that run as one kernel when a graph is fused.
struct FusedGroup {
  /// In the order added.
  std::vector<TaskId> tasks;
  /// The buffers that they write and the kernel does not, since nothing else reads those values.
  std::vector<BufferId> unstored;
};

/// What fusion makes of a graph. PlanSummary is of the graph without it.
struct FusionSummary {
  /// Empty if there is nothing to fuse.
  std::vector<FusedGroup> groups;
  /// How many tasks there are with each group as one.
  std::size_t tasks = 0;
  /// As in PlanSummary.
  std::size_t peak_bytes = 0;
  /// Those that change the graph, in their order.
  std::vector<std::string> passes;
};

/// Needs no device, and compiles nothing.
FusionSummary describe_fusion(const Graph& graph);

/// A graph as it stands between two passes.
struct PassSummary {
  struct Task {
    std::string id;
    std::string op;
    /// As kind_of() gives it.
    std::string meaning;
    /// Buffers, by name. A view goes by the buffer that it is part of.
    std::vector<std::string> reads;
    std::vector<std::string> writes;
    /// The graph's own tasks whose work it does.
    std::vector<TaskId> origins;
  };

  /// The pass that has just run. Empty for the graph as it was written.
  std::string pass;
  /// False if the pass found nothing to do. The rest is then empty.
  bool changed = true;
  std::vector<Task> tasks;
  /// As in PlanSummary.
  std::size_t peak_bytes = 0;
};

/// The graph as written, and then after each pass in turn. The last is what Fusion::kOn runs.
/// Needs no device, and compiles nothing.
std::vector<PassSummary> describe_passes(const Graph& graph);

}  // namespace launcher
