#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

namespace launcher::cli {

/// A line on standard error that is redrawn in place. It appears only on a terminal, and only once
/// the work has proved long.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { hide(); }

  /// Cheap enough to call for every event.
  void update(std::int64_t done, std::int64_t total, std::string_view unit);
  /// Call it before printing anything else. A later update() brings the bar back.
  void hide();

 private:
  using Clock = std::chrono::steady_clock;

  bool enabled_;
  bool visible_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_draw_;
};

}  // namespace launcher::cli
