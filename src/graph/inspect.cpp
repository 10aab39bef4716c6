#include "launcher/inspect.hpp"

#include "graph/meaning.hpp"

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
          .address = external != nullptr ? external->address : nullptr,
          .declared = part.storage == graph::Storage::kDeclared};
}

TaskUses uses_of(const Graph& graph, TaskId task) {
  const std::vector<BufferId>& writes = graph.writes(task);  // This checks the id.
  const graph::Task& found = graph::Access::structure(graph)->tasks[index_of(task)];
  return {found.reads, writes, found.after};
}

Meaning meaning_of(const Graph& graph, TaskId task) {
  static_cast<void>(graph.writes(task));  // This checks the id.
  return graph::Meanings(*graph::Access::structure(graph))[index_of(task)];
}

std::vector<Graph> bodies_of(const Graph& graph, TaskId task) {
  const std::string name = graph.task_name(task);  // This checks the id.
  const auto structure = graph::Access::structure(graph);
  const std::uint32_t control = structure->tasks[index_of(task)].control;
  std::vector<Graph> bodies;
  if (control == graph::kNone) return bodies;
  for (const graph::Nested& body : structure->controls[control].bodies) {
    bodies.push_back(graph::Access::show(graph, *body.structure));
    bodies.back().set_name(bodies.size() == 1 ? name : name + " (else)");
  }
  return bodies;
}

}  // namespace launcher
