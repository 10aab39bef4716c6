#pragma once

#include "graph/adjacency.hpp"
#include "graph/structure.hpp"

namespace launcher::passes {

/// The order that a rewrite has to keep: that of graph::infer_edges(), without what only comes
/// from tasks sharing their scratch. Tasks that keep their scratch get those edges again.
graph::Adjacency needed_edges(const graph::Structure& structure);

}  // namespace launcher::passes
