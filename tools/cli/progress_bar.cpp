#include "tools/cli/progress_bar.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <utility>

#include "tools/cli/console.hpp"

namespace launcher::cli {
namespace {

constexpr std::chrono::milliseconds kFirstDraw{500};
constexpr std::chrono::milliseconds kRedraw{100};
constexpr std::int64_t kMaxCells = 40;
constexpr int kDefaultColumns = 80;
constexpr const char* kEraseLine = "\r\x1b[K";

}  // namespace

bool can_redraw() {
  const char* terminal = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) == 1 &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

ProgressBar::ProgressBar() : enabled_(can_redraw()), next_draw_(start_ + kFirstDraw) {}

bool ProgressBar::is_due() {
  const Clock::time_point now = Clock::now();
  if (!enabled_ || now < next_draw_) return false;
  next_draw_ = now + kRedraw;
  return true;
}

std::string ProgressBar::with_time(std::string_view label) const {
  return fmt::format("{}  {:.1f} s", label,
                     std::chrono::duration<double>(Clock::now() - start_).count());
}

void ProgressBar::update(std::string_view doing) {
  if (is_due()) draw(with_time(doing));
}

void ProgressBar::update(std::int64_t done, std::int64_t total, std::string_view unit) {
  if (total <= 0 || !is_due()) return;
  const std::string label =
      with_time(fmt::format("{:>{}}/{} {}", done, std::to_string(total).size(), total, unit));
  const std::int64_t width = terminal_columns(STDERR_FILENO, kDefaultColumns) - 1;
  const std::int64_t cells =
      std::clamp<std::int64_t>(width - std::ssize(label) - std::ssize("[] "), 0, kMaxCells);
  std::string bar(static_cast<std::size_t>(cells), '-');
  std::fill_n(bar.begin(),
              static_cast<std::int64_t>(static_cast<double>(cells) *
                                        static_cast<double>(std::min(done, total)) /
                                        static_cast<double>(total)),
              '#');
  draw(cells == 0 ? label : fmt::format("[{}] {}", bar, label));
}

void ProgressBar::draw(const std::string& line) {
  // A line that reached the last column would wrap, and could not be erased.
  const std::int64_t width = terminal_columns(STDERR_FILENO, kDefaultColumns) - 1;
  flush_output();
  std::fputs((kEraseLine + line.substr(0, static_cast<std::size_t>(width))).c_str(), stderr);
  visible_ = true;
}

void ProgressBar::hide() {
  if (std::exchange(visible_, false)) std::fputs(kEraseLine, stderr);
}

}  // namespace launcher::cli
