#pragma once

#include <string>
#include <vector>

#include "launcher/timeline.hpp"

namespace launcher::explaining {

struct Slice {
  /// Not yet made safe.
  std::string name;
  Interval time;
  /// A position in Timeline::tasks; for the launch of a replay, of its first task.
  std::size_t task = 0;
  std::size_t row = 0;
};

/// Slices in order of time, none overlapping another.
struct Row {
  std::string name;
  bool is_worker = false;
  std::vector<Slice> slices;
};

struct Arrow {
  Slice from;
  Slice to;
};

/// A timeline as each kind of drawing shows it: the workers' launches, then the streams' tasks.
struct Rows {
  std::string title;
  std::vector<Row> rows;
  std::vector<Arrow> waits;
  /// More than 0, and after the last slice. The first starts at 0 or later.
  double end_us = 1;
};

Rows rows_of(const Timeline& timeline);

/// With the tasks of its bodies after its own, each called "LOOP/TASK", on further streams.
Timeline with_bodies(const Timeline& timeline);

}  // namespace launcher::explaining
