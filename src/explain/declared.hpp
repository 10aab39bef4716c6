#pragma once

#include <span>

#include "launcher/explain.hpp"

namespace launcher::explaining {

/// Adds what only the graph knows to measured evidence: every edge, implied or not, which of them
/// only reuse a buffer, and each task's bytes without `scratch`.
void add_declared(Evidence& evidence, const Graph& graph, std::span<const BufferId> scratch);

/// Whether its entries are the graph's own tasks, in their order, and not what passes made of them.
bool is_as_written(const Timeline& timeline, const Graph& graph);

}  // namespace launcher::explaining
