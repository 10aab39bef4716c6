#pragma once

#include "program/cached_plan.hpp"

namespace launcher {

/// A plan, and one set of data for it.
struct Program::Impl {
  std::shared_ptr<program::CachedPlan> plan;
  std::shared_ptr<const std::vector<Contents>> contents;
  std::string name;
  /// The executor that prepared it.
  std::weak_ptr<const void> owner;
};

namespace program {

using ProgramPtr = std::shared_ptr<const Program::Impl>;

/// Whether two pointers, weak or not, are or were to the same object.
template <typename A, typename B>
bool same_owner(const A& a, const B& b) noexcept {
  return !a.owner_before(b) && !b.owner_before(a);
}

}  // namespace program
}  // namespace launcher
