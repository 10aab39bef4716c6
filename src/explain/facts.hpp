#pragma once

#include <cstdint>
#include <vector>

#include "launcher/explain.hpp"

namespace launcher::explaining {

/// A time that some tasks make up, the largest part first.
struct Load {
  double us = 0;
  std::vector<std::uint32_t> tasks;
};

/// One way of running.
struct Layout {
  /// Untraced.
  double elapsed_us = 0;
  std::size_t streams = 0;
  /// How many streams were busy, on average, while any was.
  double concurrency = 1;
  /// Most tasks were launched as part of a replay.
  bool replayed = false;
  std::size_t fused_tasks = 0;
  std::size_t fused_kernels = 0;
};

/// The quantities that a verdict compares. Times are those of the unfused tasks, each by itself.
struct Facts {
  Layout serial;
  Layout spread;
  Layout chosen;

  std::vector<double> task_us;
  Load work;
  /// Its tasks are in the order that they run.
  Load path;
  /// The reuse edges on the path, and the longest path if there were no reuse edges at all.
  std::vector<ReuseEdge> reused;
  double path_without_reuse_us = 0;

  /// The launch calls of a serial run.
  Load launching;
  /// Long tasks whose launch calls lasted as long as they did.
  Load blocking;

  /// The least time that the device's memory needs for the long tasks' bytes. 0 if unknown.
  Load memory;
  double memory_bytes = 0;

  /// The copies in the busier direction, and those of pageable memory.
  Load transfers;
  Load pageable;
  double transfer_bytes = 0;
  double pageable_bytes = 0;
  /// For how much of the chosen run those copies, and the tasks that are not copies, were running.
  double transfer_share = 0;
  double compute_share = 0;
};

/// Throws kInvalidArgument if the evidence does not fit together.
Facts facts_of(const Evidence& evidence);

Layout layout_of(const Measurement& measurement);

/// The task's label, or else its id.
const std::string& label_of(const Evidence& evidence, std::size_t task);

}  // namespace launcher::explaining
