#pragma once

#include <atomic>
#include <memory>

#include "graph/structure.hpp"

namespace launcher::fuse {

/// The same work with each group of pointwise tasks as one task, or null if there is no group.
/// The result has `origin` and `stands_for` set, and keeps every order that the original has.
/// It needs no device and compiles nothing: a fused task does that when it is prepared.
/// It gives null soon after `stop` is set.
std::shared_ptr<const graph::Structure> fuse(std::shared_ptr<const graph::Structure> structure,
                                             const std::atomic<bool>* stop = nullptr);

/// Whether fuse() made the task, of one or more of the origin's.
inline bool is_group(const graph::Structure& structure, std::size_t task) {
  const std::uint32_t call = structure.tasks[task].call;
  return structure.origin && call != graph::kNone && call >= structure.origin->calls.size();
}

}  // namespace launcher::fuse
