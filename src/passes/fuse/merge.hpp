#pragma once

#include <span>

#include "codegen/kernel.hpp"
#include "passes/fuse/mapping.hpp"

namespace launcher::passes::fuse {

using codegen::Kernel;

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
  const Mapping* mapping = nullptr;
  /// Whether its result must reach memory.
  bool is_needed = false;
};

/// One kernel, over the shape of the last member, or of the last with rows, with the effect of the
/// members in order. Nothing if it would race, compute much more or any less than they do, or pass
/// the limits of Kernel. `first_writers` is by root buffer.
std::optional<Group> merge(const graph::Structure& structure, std::span<const Member> members,
                           std::span<const std::uint32_t> first_writers);

}  // namespace launcher::passes::fuse
