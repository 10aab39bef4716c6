#pragma once

#include <unordered_map>

#include "graph/structure.hpp"

namespace launcher::graph {

inline bool is_opaque(const Meaning& meaning) noexcept {
  return std::holds_alternative<means::Opaque>(meaning);
}

/// Makes its strides explicit. Throws kInvalidDag unless its arrays fit together.
void complete(Meaning& meaning);
/// Throws kInvalidDag unless a completed meaning stays within the task's buffers.
void check_within(const Structure& structure, const Task& task, const Meaning& meaning);

/// False if every task is surely opaque, and has no alternative. It asks no operation.
bool may_have_meanings(const Structure& structure);

/// What each task means, whether it is an operation or a function. An operation is asked once for
/// each call, and one whose answer is wrong is opaque.
class Meanings {
 public:
  explicit Meanings(const Structure& structure) : structure_(structure) {}

  /// Completed, and within the task's buffers. It lasts as long as this and the structure do.
  const Meaning& operator[](std::size_t task);

 private:
  const Structure& structure_;
  std::unordered_map<std::uint32_t, Meaning> by_call_;
  Meaning opaque_;
};

}  // namespace launcher::graph
