#pragma once

// An integer `sum` has its input's type, and fails the job if that cannot hold it. A kernel cannot
// throw, so each run has a word in pinned memory, where such a task leaves the mark of its output.

#include <cstdint>

#include "graph/structure.hpp"

namespace launcher::graph {

/// Whether it has such a task. The word's address then follows those of the buffers.
bool may_overflow(const Structure& structure);

inline std::uint32_t* overflow_word(const TaskContext& context) {
  return static_cast<std::uint32_t*>(context.addresses.back());
}

/// Never 0.
inline std::uint32_t overflow_mark(const TaskContext& context) {
  return static_cast<std::uint32_t>(context.writes.front()) + 1;
}

/// The failure of a run that left `mark`.
Error overflow_error(const Structure& structure, std::uint32_t mark);

}  // namespace launcher::graph
