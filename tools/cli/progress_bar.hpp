#pragma once

#include <chrono>
#include <cstdint>
#include <string_view>

namespace launcher::cli {

/// Whether standard error is a terminal that a ProgressBar can use.
bool can_redraw();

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
  /// The same for work of unknown length.
  void update(std::string_view doing);
  /// Call it before printing anything else. A later update() brings the bar back.
  void hide();

 private:
  using Clock = std::chrono::steady_clock;

  /// Whether it is time to draw.
  bool is_due();
  [[nodiscard]] std::string with_time(std::string_view label) const;
  void draw(const std::string& line);

  bool enabled_;
  bool visible_ = false;
  Clock::time_point start_ = Clock::now();
  Clock::time_point next_draw_;
};

}  // namespace launcher::cli
