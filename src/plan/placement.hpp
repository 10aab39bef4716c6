#pragma once

#include "plan/dag.hpp"

namespace launcher::plan {

inline constexpr std::uint32_t kMaxKernelStreams = 32;
/// For host tasks and transfers.
inline constexpr std::uint32_t kMaxBlockingStreams = 16;

struct Placement {
  /// Every item once, after its ancestors. Each stream runs its items in this order.
  std::vector<std::uint32_t> order;
  std::vector<std::uint32_t> stream_of;
  /// At least 1.
  std::uint32_t stream_count = 1;
};

using PlacementRule = Placement (*)(const Dag&, std::span<const Weight>);

/// Everything on one stream, in the items' own order.
Placement one_stream(const Dag& dag, std::span<const Weight> weights);

/// An item follows a parent that is still last on its stream. Otherwise it takes a stream on which
/// it delays nothing, and once there is none, each in turn. It needs no costs.
Placement first_child(const Dag& dag, std::span<const Weight> weights);

/// The item with the longest way to go is placed first, where it can start soonest.
Placement longest_path(const Dag& dag, std::span<const Weight> weights);

}  // namespace launcher::plan
