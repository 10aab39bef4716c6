#pragma once

#include "launcher/graph.hpp"

namespace launcher::graph {

/// Graph::add_op(), for an operation that is in no registry.
TaskId add_call(Graph& graph, std::shared_ptr<const Operation> operation, OpSpec spec);

/// Rethrows the error being handled, with the name of the task that was being added.
[[noreturn]] void blame_new_task(const Graph& graph, const std::string& id, std::string_view op);

}  // namespace launcher::graph
