// A timeline as an SVG picture, with no script and nothing fetched.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "explain/rows.hpp"
#include "launcher/explain.hpp"
#include "launcher/text.hpp"

namespace launcher {
namespace {

using explaining::Row;
using explaining::Rows;
using explaining::Slice;

constexpr double kWidth = 1000;
constexpr double kLeft = 104;
constexpr double kPlotWidth = kWidth - kLeft - 28;
constexpr double kTop = 56;
constexpr double kRowHeight = 24;
constexpr double kBarHeight = 18;
constexpr double kCharacterWidth = 6.7;
// More arrows than this hide the tasks.
constexpr std::size_t kMostArrows = 150;

struct Paint {
  std::string_view name;
  // Neighbours alternate, so that they can be told apart without a gap.
  std::array<std::string_view, 2> shades;
};
// By Activity, and then launches.
constexpr std::array<Paint, 5> kPaints{{{"compute", {"#2f6db5", "#4a86cc"}},
                                        {"host task", {"#7a52a8", "#9069bd"}},
                                        {"upload", {"#b85c00", "#cc7218"}},
                                        {"download", {"#1e7f5c", "#339470"}},
                                        {"launch call", {"#5f6770", "#7a838c"}}}};

std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : printable(text)) {
    const bool markup = c == '<' || c == '>' || c == '&' || c == '"' || c == '\'';
    result += markup ? fmt::format("&#{};", static_cast<int>(c)) : std::string(1, c);
  }
  return result;
}

// Cuts between characters, and allows two columns for any that is not ASCII.
std::string fitted(std::string_view name, double width) {
  std::string text = printable(name);
  double used = 0;
  std::size_t cut = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    if ((byte & 0xc0U) == 0x80) continue;
    if (used + kCharacterWidth <= width) cut = i;
    used += byte < 0x80 ? kCharacterWidth : 2 * kCharacterWidth;
    if (used > width) return cut < 3 ? "" : text.substr(0, cut) + "…";
  }
  return text;
}

class Picture {
 public:
  explicit Picture(const Timeline& timeline)
      : timeline_(timeline), rows_(explaining::rows_of(timeline)) {}

  std::string draw() && {
    svg_ = fmt::format(
        R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
        R"(font-family="DejaVu Sans Mono, Menlo, Consolas, monospace" font-size="11" fill="#24292f">)"
        "\n"
        R"(<marker id="head" viewBox="0 0 6 6" refX="6" refY="3" markerWidth="6" markerHeight="6" )"
        R"(orient="auto"><path d="M0 0L6 3L0 6z" fill="#c62828"/></marker>)"
        "\n"
        R"(<rect width="{0}" height="{1}" fill="#fff"/>)"
        "\n",
        kWidth, y_of(rows_.rows.size()) + 36);
    add_text(12, 22, fitted(rows_.title, kWidth - 24), R"(font-weight="bold")");
    add_axis();
    for (std::size_t i = 0; i < rows_.rows.size(); ++i) add_row(rows_.rows[i], y_of(i));
    if (rows_.waits.size() <= kMostArrows) add_arrows();
    add_legend();
    return std::move(svg_) + "</svg>\n";
  }

 private:
  [[nodiscard]] double x_of(double us) const { return kLeft + (us / rows_.end_us * kPlotWidth); }
  static double y_of(std::size_t row) { return kTop + (static_cast<double>(row) * kRowHeight); }

  void add_text(double x, double y, std::string_view text, std::string_view attributes = "") {
    if (text.empty()) return;
    svg_ += fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" {}>{}</text>\n", x, y, attributes,
                        escaped(text));
  }

  void add_axis() {
    double step_us = std::pow(10.0, std::floor(std::log10(rows_.end_us / 10)));
    for (const double factor : {2.0, 2.5, 2.0}) {
      if (rows_.end_us / step_us > 10) step_us *= factor;
    }
    for (int tick = 0; tick <= 10 && tick * step_us <= rows_.end_us; ++tick) {
      const double x = x_of(tick * step_us);
      svg_ += fmt::format("<path d=\"M{:.1f} {}V{}\" stroke=\"#e1e4e8\"/>\n", x, kTop - 6,
                          y_of(rows_.rows.size()));
      add_text(x, kTop - 11, tick == 0 ? "0" : format_time(tick * step_us),
               R"(text-anchor="middle")");
    }
  }

  void add_row(const Row& row, double y) {
    add_text(kLeft - 8, y + 13, row.name, R"(text-anchor="end")");
    for (std::size_t i = 0; i < row.slices.size(); ++i) {
      const Slice& slice = row.slices[i];
      const std::size_t paint =
          row.is_worker ? kPaints.size() - 1
                        : static_cast<std::size_t>(timeline_.tasks[slice.task].activity);
      used_[paint] = true;
      const double x = x_of(slice.time.begin_us);
      const double width = std::max(x_of(slice.time.end_us) - x, 0.4);
      svg_ += fmt::format(
          R"(<rect x="{:.2f}" y="{}" width="{:.2f}" height="{}" fill="{}"><title>{}: {}</title></rect>)"
          "\n",
          x, y, width, kBarHeight, kPaints[paint].shades[i % 2], escaped(slice.name),
          format_time(slice.time.length_us()));
      add_text(x + 4, y + 13, fitted(slice.name, width - 6), R"(fill="#fff")");
    }
  }

  void add_arrows() {
    for (const auto& [from, to] : rows_.waits) {
      const bool down = from.row < to.row;
      svg_ += fmt::format(
          R"x(<path d="M{:.1f} {}L{:.1f} {}" stroke="#c62828" marker-end="url(#head)"/>)x"
          "\n",
          x_of(from.time.end_us), y_of(from.row) + (kBarHeight / 2), x_of(to.time.begin_us),
          y_of(to.row) + (down ? 2 : kBarHeight - 2));
    }
  }

  void add_legend() {
    const double y = y_of(rows_.rows.size()) + 22;
    double x = kLeft;
    for (std::size_t i = 0; i < kPaints.size(); ++i) {
      if (!used_[i]) continue;
      svg_ += fmt::format("<rect x=\"{:.1f}\" y=\"{}\" width=\"10\" height=\"10\" fill=\"{}\"/>\n",
                          x, y - 9, kPaints[i].shades[0]);
      add_text(x + 15, y, kPaints[i].name);
      x += 35 + (static_cast<double>(kPaints[i].name.size()) * kCharacterWidth);
    }
    if (rows_.waits.empty()) return;
    add_text(x, y,
             rows_.waits.size() <= kMostArrows
                 ? "→ wait"
                 : fmt::format("{} waits are not drawn", rows_.waits.size()),
             R"(fill="#c62828")");
  }

  const Timeline& timeline_;
  Rows rows_;
  std::array<bool, kPaints.size()> used_{};
  std::string svg_;
};

}  // namespace

std::string timeline_svg(const Timeline& timeline) { return Picture(timeline).draw(); }

}  // namespace launcher
