#pragma once

#include <span>

#include "passes/pass.hpp"

namespace launcher::passes {

/// The first of the user's tasks that this one does work of.
inline std::uint32_t first_origin_of(const graph::Structure& structure, std::uint32_t task) {
  return structure.origin ? structure.stands_for[task].front() : task;
}

/// Builds a pass's result, task by task. It keeps every order that the input has, and works out
/// which of the user's tasks each new one stands for.
///
/// Several tasks may become one, and one may become several, which then run in the order added.
/// Each of the input's tasks must be kept or replaced, after all those that it follows.
class Rewrite {
 public:
  /// `edges` are the input's, from graph::infer_edges() or needed_edges(). They must outlive this.
  Rewrite(StructurePtr input, const graph::Adjacency& edges);

  /// A temporary on the device.
  BufferId add_buffer(TensorType type);
  /// Some bytes of a buffer that owns them.
  BufferId add_view(BufferId root, std::size_t offset_bytes, TensorType type);
  /// Makes a temporary another name for some bytes of `other`, which owns them.
  void alias(BufferId temporary, BufferId other, std::size_t offset_bytes = 0);
  /// For Task::call. The operation needs only a name and its ways to be prepared.
  std::uint32_t add_call(Operation operation, OpCall arguments = {});
  /// The input's loops and branches, with their bodies rewritten.
  void set_controls(std::vector<graph::Control> controls);

  /// Adds the input's task as it is.
  void keep(std::uint32_t task);
  /// Adds a task that does all or part of the work of these tasks of the input, which ascend.
  /// Its `after` and `notify` are set for it, and so is its id if that is empty.
  void replace(std::span<const std::uint32_t> tasks, graph::Task task);

  /// Throws kInternal if the pass has lost a task or turned an edge round.
  StructurePtr finish() &&;

 private:
  void keep_order();
  void trace_origins();

  StructurePtr input_;
  const graph::Adjacency& edges_;
  std::shared_ptr<graph::Structure> result_;
  graph::Adjacency replaced_;  // By new task: the input's.
};

}  // namespace launcher::passes
