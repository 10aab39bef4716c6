#pragma once

#include <span>

#include "fuse/kernel.hpp"
#include "fuse/step.hpp"

namespace launcher::fuse {

/// Tasks, and the kernel that does their work.
struct Group {
  /// Ascending.
  std::vector<std::uint32_t> tasks;
  Kernel kernel;
  /// The buffer of each load, and of each store.
  std::vector<BufferId> reads;
  std::vector<BufferId> writes;
};

/// One of the tasks to merge.
struct Member {
  std::uint32_t task = 0;
  const Step* step = nullptr;
  /// Whether its result must reach memory.
  bool is_needed = false;
};

/// One kernel, over the last member's shape, with the effect of the members in order. Nothing if
/// it would race, compute much more or any less than they do, or pass the limits of Kernel.
std::optional<Group> merge(const graph::Structure& structure, std::span<const Member> members);

}  // namespace launcher::fuse
