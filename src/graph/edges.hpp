#pragma once

#include "graph/adjacency.hpp"
#include "graph/structure.hpp"

namespace launcher::graph {

/// For each task, the earlier tasks that must finish first: the writers of what it reads, the
/// readers or else the writers of what it writes, and its `after`. No row repeats a task.
Adjacency infer_edges(const Structure& structure);

}  // namespace launcher::graph
