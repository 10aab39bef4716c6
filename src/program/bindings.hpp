#pragma once

#include <deque>

#include "graph/structure.hpp"

namespace launcher::program {

/// The addresses of a graph's external buffers, in the order of their ids. If memory is lent to
/// the run, its start and its end follow.
using Bindings = std::vector<void*>;

/// A recording holds its addresses. This many sets of them are remembered for a plan.
inline constexpr std::size_t kMaxBindings = 8;

/// The addresses of a plan's latest runs. Not thread-safe.
class RecentBindings {
 public:
  /// Returns whether recent runs had the same. Throws kInvalidArgument if one is missing or
  /// misaligned, or if two overlap and one is written, since no edge would order their users.
  bool admit(const graph::Structure& structure, const std::vector<BufferId>& externals,
             const Bindings& bindings);

 private:
  std::deque<Bindings> recent_;  // Newest first, at most kMaxBindings.
};

}  // namespace launcher::program
