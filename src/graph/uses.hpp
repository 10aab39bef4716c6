#pragma once

#include <vector>

#include "graph/structure.hpp"

namespace launcher::graph {

/// What a graph does with a buffer and its views.
struct Uses {
  std::size_t writes = 0;
  /// Each is a task, or kNone.
  std::uint32_t last_writer = kNone;
  std::uint32_t first_reader = kNone;
  bool is_output = false;
  /// Code of the user's reads it, which may count on its alignment.
  bool has_foreign_reader = false;
};

/// By root buffer.
std::vector<Uses> find_uses(const Structure& structure);

}  // namespace launcher::graph
