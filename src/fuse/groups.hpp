#pragma once

#include "fuse/merge.hpp"

namespace launcher::fuse {

/// Chooses which tasks share a kernel; `edges` gives each task's parents. With every group in the
/// place of its last task, each edge still points to an earlier task or stays within a group.
std::vector<Group> find_groups(const graph::Structure& structure, const graph::Adjacency& edges);

}  // namespace launcher::fuse
