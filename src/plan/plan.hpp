#pragma once

#include "plan/placement.hpp"

namespace launcher::plan {

/// Positions [begin, end) of one stream: what one worker launches in one go. Only its first item
/// waits for another stream, and only its last is waited for.
struct Chain {
  std::uint32_t stream = 0;
  std::uint32_t begin = 0;
  std::uint32_t end = 0;
};

/// Where each item runs, and what keeps the order between streams.
struct Plan {
  /// Each stream's items, in order.
  Adjacency streams;
  std::vector<std::uint32_t> stream_of;
  std::vector<std::uint32_t> position_of;
  std::vector<std::uint32_t> chain_of;
  /// For each item, the items on other streams that it waits for. None is implied by the rest.
  Adjacency waits;
  /// Whether any item waits for this one.
  std::vector<bool> awaited;
  /// Each after those that it follows. An empty plan has one empty chain.
  std::vector<Chain> chains;
  /// For each chain, those that must be launched first.
  Adjacency chain_edges;
};

Plan make_plan(const Dag& dag, const Placement& placement);

}  // namespace launcher::plan
