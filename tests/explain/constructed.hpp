// Evidence that is constructed, not measured: a model of a GPU, with figures like an H200's.
#pragma once

#include <algorithm>
#include <map>
#include <string>
#include <vector>

#include "launcher/explain.hpp"

namespace launcher::testing {

struct Model {
  /// On the host, for each task that is not replayed.
  double launch_us = 8;
  /// What tracing adds to each task's time; negative if too much is taken off for it.
  double error_us = 0;
  /// The tasks' lengths are multiplied by this when branches run side by side.
  double sharing = 1;
  std::vector<TimedTask> tasks;

  /// Adds a task of `us` to the chain that is numbered `branch`.
  TimedTask& add(int branch, double us, std::size_t bytes = 0) {
    TimedTask task{.id = "t" + std::to_string(tasks.size()),
                   .read_bytes = bytes,
                   .ran = true,
                   .worker = 0,
                   .stream = branch,
                   .run = {0, us}};
    for (std::uint32_t i = tasks.size(); i-- > 0 && task.depends_on.empty();) {
      if (tasks[i].stream == branch) task.depends_on = {i};
    }
    return tasks.emplace_back(std::move(task));
  }

  [[nodiscard]] Timeline run(Mode mode, bool traced) const {
    Timeline timeline{"model", "cuda:0", "a constructed GPU", mode, 0, tasks};
    std::map<int, double> host_us;
    std::map<int, double> free_us;
    for (TimedTask& task : timeline.tasks) {
      if (mode == Mode::kSerial) task.stream = 0;
      if (mode == Mode::kThreads) task.worker = task.stream;
      const double call_us = host_us[task.worker] + (traced ? 2 : 0);
      task.launch = mode == Mode::kReplay ? Interval{0, 8} : Interval{call_us, call_us + launch_us};
      host_us[task.worker] = task.launch.end_us;

      double ready_us = free_us[task.stream] + (traced ? 3.5 : 1);
      for (const std::uint32_t parent : task.depends_on) {
        ready_us = std::max(ready_us, timeline.tasks[parent].run.end_us);
        if (timeline.tasks[parent].stream != task.stream) task.waits_for.push_back(parent);
      }
      const double length_us =
          (task.run.length_us() * (mode == Mode::kSerial ? 1 : sharing)) + (traced ? error_us : 0);
      // On an idle stream, the time of a task includes that of its launch.
      task.run = {std::max(ready_us, task.launch.begin_us),
                  std::max(ready_us, task.launch.end_us) + length_us};
      free_us[task.stream] = task.run.end_us;
      timeline.elapsed_us = std::max(timeline.elapsed_us, task.run.end_us + 12);
    }
    return timeline;
  }

  [[nodiscard]] Measurement measure(Mode mode) const {
    return {run(mode, false).elapsed_us, 9, run(mode, true)};
  }

  [[nodiscard]] Evidence evidence(Mode mode) const {
    return {.device = {.kind = DeviceKind::kCuda,
                       .name = "cuda:0",
                       .description = "a constructed GPU",
                       .hardware_queues = 32,
                       .processors = 132,
                       .memory_bytes_per_second = 4.8e12},
            .requested = mode,
            .serial = measure(Mode::kSerial),
            .spread = measure(Mode::kReplay),
            .chosen = measure(mode)};
  }
};

inline Model branches(int count, int depth, double us, std::size_t bytes = 0) {
  Model model;
  for (int branch = 0; branch < count; ++branch) {
    for (int step = 0; step < depth; ++step) model.add(branch, us, bytes);
  }
  return model;
}

/// The findings' codes, in order.
inline std::string codes_of(const Explanation& explanation) {
  std::string codes;
  for (const Finding& finding : explanation.findings) {
    codes += (codes.empty() ? "" : " ") + std::string(to_string(finding.code));
  }
  return codes;
}

}  // namespace launcher::testing
