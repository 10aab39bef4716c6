// What a kernel reads and writes, before its dimensions have been put in order.
#pragma once

#include "passes/fuse/merge.hpp"

namespace launcher::passes::fuse {

using NodeId = std::uint32_t;

/// Elements of some buffer over the frame's shape, and the node that holds them.
struct Held {
  Access access;
  NodeId node = 0;
  BufferId buffer{};
  /// Kernel::Operand::shift.
  std::optional<NodeId> shift;
  /// All that a load or a store may touch.
  Extent reach;
};

struct Draft {
  /// Its one access has strides along a row, if there are rows, and no others.
  Walk frame;
  const Formula* product = nullptr;
  std::vector<Held> factors;
  std::vector<Held> loads;
  std::vector<Held> stores;
  /// Those of a window.
  std::vector<Access> moves;
  std::vector<Access> counts;
};

/// Completes a group that has its tasks, nodes and numbers. `first_writers` is by root buffer.
void lay_out(Draft draft, const graph::Structure& structure,
             std::span<const std::uint32_t> first_writers, Group& group);

}  // namespace launcher::passes::fuse
