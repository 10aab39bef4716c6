#include "launcher/inspect.hpp"

#include "graph/structure.hpp"

namespace launcher {

BufferLayout layout_of(const Graph& graph, BufferId buffer) {
  const graph::Buffer& part = graph::Access::structure(graph)->checked(buffer);
  const auto* external =
      std::get_if<External>(&(*graph::Access::contents(graph))[index_of(part.root)]);
  return {.root = part.root,
          .offset_bytes = part.offset_bytes,
          .size_bytes = part.size_bytes,
          .memory = part.memory,
          .external = external != nullptr,
          .address = external != nullptr ? external->address : nullptr};
}

TaskUses uses_of(const Graph& graph, TaskId task) {
  const std::vector<BufferId>& writes = graph.writes(task);  // This checks the id.
  const graph::Task& found = graph::Access::structure(graph)->tasks[index_of(task)];
  return {found.reads, writes, found.after};
}

}  // namespace launcher
