#pragma once

#include <gmock/gmock.h>

#include <map>
#include <mutex>

#include "support/errors.hpp"
#include "support/work.hpp"

namespace launcher::testing {

inline constexpr std::array kFixedModes{Mode::kSerial, Mode::kThreads, Mode::kReplay};
inline constexpr std::array kParallelModes{Mode::kThreads, Mode::kReplay};
inline constexpr TaskTraits kReplayable{.replayable = true};

/// Adds a task that raises `started`, then holds its stream until `go` is raised.
inline TaskId add_hold(Graph& graph, TaskSpec spec, Flag started, Flag go) {
  spec.traits = kReplayable;
  return graph.add_task(std::move(spec), [=](const TaskContext& context) {
    started.enqueue_raise(context.stream);
    go.enqueue_await(context.stream);
  });
}

inline TaskId add_raise(Graph& graph, TaskSpec spec, Flag flag) {
  spec.traits = kReplayable;
  return graph.add_task(std::move(spec),
                        [=](const TaskContext& context) { flag.enqueue_raise(context.stream); });
}

/// Collects a job's task events. Any thread may read it.
class EventLog {
 public:
  RunOptions options(Mode mode) {
    return {.mode = mode, .on_tasks = [this](std::span<const TaskEvent> batch) {
              const std::scoped_lock lock(mutex_);
              events_.insert(events_.end(), batch.begin(), batch.end());
            }};
  }

  std::vector<TaskEvent> events() {
    const std::scoped_lock lock(mutex_);
    return events_;
  }

  /// Each task's state by its id. A task reported twice shows both.
  std::map<std::string, std::string> states() {
    std::map<std::string, std::string> result;
    for (const TaskEvent& event : events()) result[event.id] += to_string(event.state);
    return result;
  }

 private:
  std::mutex mutex_;
  std::vector<TaskEvent> events_;
};

using States = std::map<std::string, std::string>;

}  // namespace launcher::testing
