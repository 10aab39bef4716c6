#pragma once

#include <array>
#include <cstddef>

#include "plan/aliases.hpp"
#include "plan/dag.hpp"

namespace launcher::plan {

inline constexpr std::size_t kMemoryKinds = 3;

constexpr std::size_t block_of(Memory memory) { return static_cast<std::size_t>(memory); }

/// Where a run's buffers lie in one block of each kind of Memory.
struct MemoryPlan {
  /// The copies that are left out. Their results have no offsets.
  Aliases aliases;
  /// By buffer; set for declared and temporary ones.
  std::vector<std::size_t> offsets;
  /// By task, in device memory; empty if no task has scratch.
  std::vector<std::size_t> scratch_offsets;
  std::array<std::size_t, kMemoryKinds> block_bytes{};
  /// The device block's size if nothing were shared.
  std::size_t unshared_bytes = 0;
};

/// A temporary takes over the storage of another only if the graph's own edges already put every
/// use of the old one first. Sharing therefore adds no edge, and holds under every placement.
/// `scratch_bytes` is by Structure::calls, and may be empty.
MemoryPlan plan_memory(const graph::Structure& structure, const Dag& dag,
                       std::span<const std::size_t> scratch_bytes);

/// For plan_memory(): the scratch of each loop and branch, which holds its body's temporaries.
std::vector<std::size_t> scratch_of_bodies(const graph::Structure& structure);

/// Plans it just for that figure, which leaves out the scratch of operations.
std::size_t peak_device_bytes(const graph::Structure& structure);

}  // namespace launcher::plan
