#pragma once

#include <algorithm>
#include <cstddef>

#include "runtime/clock.hpp"

namespace launcher::job {

/// How far one stream's launching may run ahead of the device. Queued work cannot be recalled, and
/// a launch into a full queue blocks. So tasks go in batches, with an event after each, and a batch
/// starts only when the last but one has finished.
class Window {
 public:
  /// Unless the plan is known to be short, the first batches are small, in case its tasks are long.
  explicit Window(bool known_short = false)
      : batch_tasks_(known_short ? kMostTasks : kFirstTasks) {}

  void add(std::size_t tasks, float cost_us) {
    if (tasks_ == 0 && earlier_tasks_ == 0) since_ = runtime::Clock::now();
    tasks_ += tasks;
    cost_us_ += cost_us;
  }
  [[nodiscard]] bool is_full() const { return tasks_ >= batch_tasks_ || cost_us_ >= kBatchUs; }
  /// The batch is so long that waiting for it, and not the one before, costs nothing.
  [[nodiscard]] bool is_overlong() const { return cost_us_ >= 4 * kBatchUs; }

  /// Begins a batch, the last but one having finished. Its size follows the pace seen.
  void next_batch() {
    if (earlier_tasks_ != 0) {
      const auto now = runtime::Clock::now();
      const double task_us =
          runtime::Microseconds(now - since_).count() / static_cast<double>(earlier_tasks_);
      batch_tasks_ =
          static_cast<std::size_t>(std::clamp<double>(kBatchUs / task_us, 1, kMostTasks));
      since_ = now;
    }
    earlier_tasks_ = tasks_;
    tasks_ = 0;
    cost_us_ = 0;
  }

 private:
  static constexpr std::size_t kFirstTasks = 8;
  static constexpr std::size_t kMostTasks = 128;
  static constexpr float kBatchUs = 100'000;

  std::size_t batch_tasks_;
  std::size_t tasks_ = 0;
  std::size_t earlier_tasks_ = 0;
  float cost_us_ = 0;
  runtime::Clock::time_point since_;
};

}  // namespace launcher::job
