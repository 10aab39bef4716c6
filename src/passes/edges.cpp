#include "passes/edges.hpp"

#include <optional>

#include "graph/edges.hpp"
#include "graph/meaning.hpp"

namespace launcher::passes {
namespace {

// Its position among the task's writes, for the kinds of task that use libraries.
std::optional<std::size_t> output_of(const Meaning& meaning) {
  if (const auto* product = std::get_if<means::Product>(&meaning)) return product->output.buffer;
  if (const auto* sum = std::get_if<means::Reduction>(&meaning)) return sum->output.buffer;
  if (const auto* window = std::get_if<means::Convolution>(&meaning)) return window->output.buffer;
  return std::nullopt;
}

}  // namespace

graph::Adjacency needed_edges(const graph::Structure& structure) {
  graph::Meanings meanings(structure);
  std::optional<graph::Structure> plain;
  for (std::size_t task = 0; task < structure.tasks.size(); ++task) {
    const std::vector<BufferId>& writes = structure.tasks[task].writes;
    if (const auto output = writes.size() > 1 ? output_of(meanings[task]) : std::nullopt) {
      if (!plain) plain = structure;
      plain->tasks[task].writes = {writes[*output]};
    }
  }
  return graph::infer_edges(plain ? *plain : structure);
}

}  // namespace launcher::passes
