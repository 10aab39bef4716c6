// A timeline in ASCII characters.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "explain/rows.hpp"
#include "launcher/explain.hpp"
#include "launcher/text.hpp"

namespace launcher {
namespace {

using explaining::Row;
using explaining::Slice;

constexpr int kNameColumns = 13;
constexpr std::size_t kMostRows = 32;

// Every character must be one column wide.
std::string ascii(std::string_view name) {
  std::string text = printable(name);
  std::erase_if(text, [](char c) { return (static_cast<unsigned char>(c) & 0xc0U) == 0x80; });
  std::ranges::replace_if(text, [](char c) { return static_cast<unsigned char>(c) > 0x7f; }, '?');
  return text;
}

std::string draw(const Row& row, std::size_t cells, double cell_us) {
  std::vector<double> busy(cells, -1);
  for (const Slice& slice : row.slices) {
    const double begin = slice.time.begin_us / cell_us;
    const double end = slice.time.end_us / cell_us;
    const std::size_t first = std::min(static_cast<std::size_t>(begin), cells - 1);
    for (std::size_t cell = first; cell < cells; ++cell) {
      const auto left = static_cast<double>(cell);
      if (cell != first && left >= end) break;
      busy[cell] = std::max(busy[cell], 0.0) + std::min(end, left + 1) - std::max(begin, left);
    }
  }
  std::string line(cells, ' ');
  for (std::size_t cell = 0; cell < cells; ++cell) {
    if (busy[cell] >= 0) line[cell] = busy[cell] < 0.5 ? '.' : '=';
  }
  for (const Slice& slice : row.slices) {
    const auto begin = static_cast<std::size_t>(std::round(slice.time.begin_us / cell_us));
    const auto end = static_cast<std::size_t>(std::round(slice.time.end_us / cell_us));
    if (end < begin + 5 || end > cells) continue;
    const std::size_t room = end - begin - 2;
    std::string name = ascii(slice.name);
    if (name.size() > room) name = name.substr(0, room - 1) + '~';
    line.replace(begin, end - begin, fmt::format("[{:=<{}}]", name, room));
  }
  return line;
}

}  // namespace

std::string timeline_text(const Timeline& timeline, int columns) {
  const explaining::Rows rows = explaining::rows_of(timeline);
  const auto cells = static_cast<std::size_t>(std::clamp(columns, 40, 1000) - kNameColumns - 2);
  std::string text = printable(rows.title) + '\n';
  for (std::size_t i = 0; i < std::min(rows.rows.size(), kMostRows); ++i) {
    text += fmt::format("{:<{}}|{}|\n", rows.rows[i].name, kNameColumns,
                        draw(rows.rows[i], cells, rows.end_us / static_cast<double>(cells)));
  }
  if (rows.rows.size() > kMostRows) {
    text += fmt::format("and {}\n", count_of(rows.rows.size() - kMostRows, "more row"));
  }
  return text +
         fmt::format("{:<{}}0{:>{}}\n", "", kNameColumns, format_time(rows.end_us), cells + 1);
}

}  // namespace launcher
