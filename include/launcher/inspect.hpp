#pragma once

#include <cstddef>
#include <vector>

#include "launcher/graph.hpp"

namespace launcher {

/// Where a buffer's bytes are.
struct BufferLayout {
  /// The buffer that owns them: itself, unless it is a view.
  BufferId root{};
  std::size_t offset_bytes = 0;
  std::size_t size_bytes = 0;
  Memory memory = Memory::kDevice;
  /// The root is the caller's memory, which starts at `address` unless a run binds another.
  bool external = false;
  void* address = nullptr;
  /// It has contents of its own, which a run's inputs may replace.
  bool declared = false;
};

/// What a task declared.
struct TaskUses {
  std::vector<BufferId> reads;
  std::vector<BufferId> writes;
  std::vector<TaskId> after;
};

/// Each throws kInvalidDag if the id is not of this graph.
BufferLayout layout_of(const Graph& graph, BufferId buffer);
TaskUses uses_of(const Graph& graph, TaskId task);
/// Its arrays have explicit strides, and an addend has the output's shape.
Meaning meaning_of(const Graph& graph, TaskId task);
/// The body of a loop, or the two of an `if`; none for any other task. Each is a graph with ids of
/// its own, in which the buffers from around it are external.
std::vector<Graph> bodies_of(const Graph& graph, TaskId task);

}  // namespace launcher
