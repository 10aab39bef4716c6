#pragma once

#include <atomic>

#include "passes/fuse/merge.hpp"

namespace launcher::passes::fuse {

/// What each group is built around.
enum class Around : std::uint8_t { kNothing, kProducts, kConvolutions, kRows, kLongRows };

/// Chooses which tasks share a kernel; `edges` gives each task's parents. With every group in the
/// place of its last task, each edge still points to an earlier task or stays within a group.
/// The time is linear in the tasks and edges. It gives none soon after `stop` is set.
std::vector<Group> find_groups(const graph::Structure& structure, const graph::Adjacency& edges,
                               const std::atomic<bool>* stop = nullptr,
                               Around around = Around::kNothing);

}  // namespace launcher::passes::fuse
