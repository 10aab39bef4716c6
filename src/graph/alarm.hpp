#pragma once

// Some tasks fail the job for the values that they meet: an integer `sum` that does not fit its
// type, an integer `div` by a zero, an index out of range, a loop at its limit. A kernel cannot
// throw, so each run has a word in pinned memory, where such a task leaves its mark. The run reads
// it when its tasks have ended.

#include <cstdint>

#include "graph/structure.hpp"

namespace launcher::graph {

/// Whether a call of `op` is an integer `div` whose divisor is not known before it runs.
bool checks_divisor(std::string_view op, const OpCall& call);

/// Whether it is `take` or `put`.
bool has_indices(const Call& call);

/// Whether it has such a task. The word's address then follows those of the buffers.
bool has_alarm(const Structure& structure);

/// A context does not say which task it is for, but its `writes` are that task's own list, whose
/// address so serves as the mark. A fused kernel leaves that of the task as it was written.
inline std::uintptr_t mark_of(std::span<const BufferId> writes) {
  return reinterpret_cast<std::uintptr_t>(writes.data());
}

inline std::uintptr_t mark_of(const Control& loop) {
  return reinterpret_cast<std::uintptr_t>(&loop);
}

std::string cause_of_overrun(const Structure& structure, const Control& loop);

/// The failure of a run that left `mark`. `structure` is the form that ran, rewritten or not.
Error alarm_error(const Structure& structure, std::uintptr_t mark);

}  // namespace launcher::graph
