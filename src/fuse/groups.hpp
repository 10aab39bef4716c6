#pragma once

#include <atomic>

#include "fuse/merge.hpp"

namespace launcher::fuse {

/// Chooses which tasks share a kernel; `edges` gives each task's parents. With every group in the
/// place of its last task, each edge still points to an earlier task or stays within a group.
/// The time is linear in the tasks and edges. It gives none soon after `stop` is set.
std::vector<Group> find_groups(const graph::Structure& structure, const graph::Adjacency& edges,
                               const std::atomic<bool>* stop = nullptr);

}  // namespace launcher::fuse
