#pragma once

#include <vector>

#include "graph/structure.hpp"

namespace launcher::plan {

/// In bytes, of every buffer that the launcher allocates. A task may count on it.
inline constexpr std::size_t kAlignment = 256;

/// A temporary that needs no bytes of its own, since it would be a copy of part of a buffer that
/// does not change afterwards.
struct Alias {
  BufferId buffer{};
  /// It owns its bytes.
  BufferId source{};
  std::size_t offset_bytes = 0;
};

struct Aliases {
  std::vector<Alias> all;
  /// By task: whether its result is an alias, so that it has nothing to do. Empty if none is.
  std::vector<bool> is_idle;
};

/// Of the results of `reshape`, `slice` and `transpose`.
Aliases find_aliases(const graph::Structure& structure);

}  // namespace launcher::plan
