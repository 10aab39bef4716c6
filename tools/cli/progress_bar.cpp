#include "tools/cli/progress_bar.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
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
constexpr std::int64_t kDefaultColumns = 80;
constexpr const char* kEraseLine = "\r\x1b[K";

bool can_redraw() {
  const char* terminal = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) == 1 &&
         (terminal == nullptr || std::string_view(terminal) != "dumb");
}

std::int64_t terminal_columns() {
  winsize size{};
  const bool known = ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0;
  return known ? size.ws_col : kDefaultColumns;
}

}  // namespace

ProgressBar::ProgressBar() : enabled_(can_redraw()), next_draw_(start_ + kFirstDraw) {}

void ProgressBar::update(std::int64_t done, std::int64_t total, std::string_view unit) {
  if (!enabled_ || total <= 0) return;
  const Clock::time_point now = Clock::now();
  if (now < next_draw_) return;
  next_draw_ = now + kRedraw;

  const std::string label =
      fmt::format("{:>{}}/{} {}  {:.1f} s", done, std::to_string(total).size(), total, unit,
                  std::chrono::duration<double>(now - start_).count());
  // A line that reached the last column would wrap, and could not be erased.
  const std::int64_t width = terminal_columns() - 1;
  const std::int64_t cells =
      std::clamp<std::int64_t>(width - std::ssize(label) - std::ssize("[] "), 0, kMaxCells);
  std::string bar(static_cast<std::size_t>(cells), '-');
  std::fill_n(bar.begin(), cells * std::min(done, total) / total, '#');
  const std::string line = cells == 0 ? label : fmt::format("[{}] {}", bar, label);

  flush_output();
  std::fputs((kEraseLine + line.substr(0, static_cast<std::size_t>(width))).c_str(), stderr);
  visible_ = true;
}

void ProgressBar::hide() {
  if (std::exchange(visible_, false)) std::fputs(kEraseLine, stderr);
}

}  // namespace launcher::cli
