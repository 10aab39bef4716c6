#include "graph/uses.hpp"

#include <algorithm>

namespace launcher::graph {

std::vector<Uses> find_uses(const Structure& structure) {
  std::vector<Uses> uses(structure.buffers.size());
  const auto of = [&](BufferId id) -> Uses& { return uses[index_of(structure.buffer(id).root)]; };
  for (std::uint32_t i = 0; i < structure.tasks.size(); ++i) {
    const Task& task = structure.tasks[i];
    const bool is_foreign =
        task.call == kNone || task.control != kNone || structure.op_name(i) == "kernel";
    for (const BufferId id : task.reads) {
      of(id).first_reader = std::min(of(id).first_reader, i);
      of(id).has_foreign_reader |= is_foreign;
    }
    for (const BufferId id : task.writes) {
      ++of(id).writes;
      of(id).last_writer = i;
    }
  }
  for (const Output& output : structure.outputs) of(output.buffer).is_output = true;
  return uses;
}

}  // namespace launcher::graph
