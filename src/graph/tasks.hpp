#pragma once

#include "graph/structure.hpp"

namespace launcher::graph {

/// Graph::add_op(), for an operation that is in no registry.
TaskId add_call(Graph& graph, std::shared_ptr<const Operation> operation, OpSpec spec);

/// Throws kInvalidDag unless the task may use its buffers, and follow its `after`.
void check_uses(const Structure& structure, const Task& task);

/// Why the task must be launched by itself on every run, or nothing.
std::string_view why_unrecordable(const Structure& structure, const Task& task);

/// Rethrows the error being handled, with the name of the task that was being added.
[[noreturn]] void blame_new_task(const Graph& graph, const std::string& id, std::string_view op);

}  // namespace launcher::graph
