#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "launcher/task.hpp"

namespace launcher {

enum class Mode : std::uint8_t;

/// What a task keeps busy.
enum class Activity : std::uint8_t { kCompute, kHost, kUpload, kDownload };

/// Microseconds on the host's clock, from the moment that the run was handed to the workers.
struct Interval {
  double begin_us = 0;
  double end_us = 0;

  [[nodiscard]] double length_us() const noexcept { return end_us - begin_us; }
};

/// One task of a traced run. Tasks that were fused into one kernel are one entry.
struct TimedTask {
  std::string id;
  std::string op;
  /// The ids of the tasks that it stands for, if it is fused.
  std::vector<std::string> fused;
  Activity activity = Activity::kCompute;
  /// It copies from or to pageable memory.
  bool pageable = false;
  /// The sizes of the buffers that it declares.
  std::size_t read_bytes = 0;
  std::size_t written_bytes = 0;

  /// False if it was skipped, cancelled or refused. It then has no worker, stream or times.
  bool ran = false;
  /// The launching worker; -1 for any other thread.
  int worker = -1;
  /// Counted within the run. In a replay, whose branches have no streams, it numbers a branch.
  int stream = -1;
  /// The call that enqueued it. The tasks of one replay share theirs.
  Interval launch;
  /// On the device; for a host task, on its thread.
  Interval run;

  /// Positions in Timeline::tasks, all earlier than its own: the tasks that must finish first.
  std::vector<std::uint32_t> depends_on;
  /// Those on other streams that it waited for.
  std::vector<std::uint32_t> waits_for;
};

/// When each task of one run was launched, and when it ran.
struct Timeline {
  /// The graph's.
  std::string name;
  /// "cpu" or "cuda:N", and the model.
  std::string device;
  std::string device_description;
  Mode mode{};
  double elapsed_us = 0;
  /// In the order of their meaning. Unless some are fused, by index_of(TaskId).
  std::vector<TimedTask> tasks;
  /// The last round of each loop and branch that ran, on the same clock, named after its task.
  /// Saved evidence leaves these out.
  std::vector<Timeline> bodies;
  /// For one of those: how often it ran in all.
  std::int64_t rounds = 0;
};

}  // namespace launcher
