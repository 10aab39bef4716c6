#pragma once

#include "plan/placement.hpp"

namespace launcher::plan {

/// The most items that may stay outside a replay.
inline constexpr std::size_t kMaxLooseItems = 256;
/// With graph::kMaxRecordedUs, this bounds how long a cancel takes.
inline constexpr std::size_t kMaxSegmentItems = 8192;

/// A graph whose items, the steps, are groups of another's.
struct Condensed {
  /// Each step's items, in order.
  Adjacency members;
  Dag dag;
  std::vector<Weight> weights;
};

/// Groups items into segments, each to be replayed whole; a `loose` item is a step by itself.
///
/// Items share a segment only if the same loose items come before and after them. So grouping makes
/// no cycle, a loose item waits for nothing new, and its failure skips only its dependents.
/// There must be at most kMaxLooseItems loose items.
Condensed condense(const Dag& dag, std::span<const Weight> weights, const std::vector<bool>& loose);

/// Some items, as they are to be recorded.
struct Segment {
  std::vector<std::uint32_t> items;
  /// By position in `items`.
  Adjacency edges;
};

/// `members` with the edges among them. With a `rule`, with the edges of its streams and waits.
Segment make_segment(const Dag& dag, std::span<const Weight> weights,
                     std::span<const std::uint32_t> members, PlacementRule rule);

}  // namespace launcher::plan
