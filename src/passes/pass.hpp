#pragma once

#include <atomic>
#include <memory>
#include <string_view>

#include "graph/structure.hpp"

namespace launcher::passes {

using StructurePtr = std::shared_ptr<const graph::Structure>;

/// A pure function from a graph to one with the same results, made with a Rewrite. It gives null if
/// it finds nothing to do, and may once `stop`, which can be null, is set. It needs no device and
/// compiles nothing: its tasks do that when they are prepared.
using PassFunction = StructurePtr(const StructurePtr& input, const std::atomic<bool>* stop);

struct Pass {
  std::string_view name;
  PassFunction* run = nullptr;
};

#define LAUNCHER_PASS(name) PassFunction name;  // NOLINT(bugprone-macro-parentheses)
#include "passes/list.inc"
#undef LAUNCHER_PASS

}  // namespace launcher::passes
