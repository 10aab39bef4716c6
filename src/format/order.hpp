#pragma once

#include <cstdint>
#include <vector>

namespace launcher::format {

/// For each task, by its position in the file, the positions of those that it comes after.
using Prerequisites = std::vector<std::vector<std::uint32_t>>;

struct Order {
  /// Always the first listed task whose prerequisites have all run. It is short if there is a
  /// cycle.
  std::vector<std::uint32_t> tasks;
  /// Tasks that each wait on the next, and the last on the first; empty if there are none such.
  std::vector<std::uint32_t> cycle;
};

Order run_order(const Prerequisites& after);

}  // namespace launcher::format
