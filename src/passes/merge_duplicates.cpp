// Tasks that make the same pure call on the same values run once, and share the result.
#include <algorithm>
#include <map>
#include <numeric>

#include "graph/edges.hpp"
#include "graph/meaning.hpp"
#include "graph/uses.hpp"
#include "passes/rewrite.hpp"
#include "plan/memory.hpp"

namespace launcher::passes {
namespace {

using graph::Structure;

// For each task, the first that gives the same result, which may be itself.
std::vector<std::uint32_t> find_firsts(const Structure& structure, const graph::Adjacency& edges) {
  const std::vector<graph::Uses> uses = graph::find_uses(structure);
  graph::Meanings meanings(structure);
  std::vector<std::uint32_t> first(structure.tasks.size());
  std::iota(first.begin(), first.end(), 0);
  std::vector<std::size_t> holder(structure.buffers.size());  // By root: where its value now is.
  std::iota(holder.begin(), holder.end(), 0);
  std::map<std::vector<std::size_t>, std::uint32_t> seen;

  for (std::uint32_t index = 0; index < first.size(); ++index) {
    const graph::Task& task = structure.tasks[index];
    if (task.call == graph::kNone || task.notify || task.writes.size() != 1) continue;
    const std::size_t out = index_of(task.writes[0]);
    if (structure.buffers[out].storage != graph::Storage::kTemporary || uses[out].writes != 1 ||
        graph::is_opaque(meanings[index])) {
      continue;
    }
    // With the same parents, no write to an input lies between the two, and they fail together.
    std::vector<std::size_t> key;
    for (const std::uint32_t parent : edges[index]) key.push_back(first[parent]);
    std::ranges::sort(key);
    key.erase(std::unique(key.begin(), key.end()), key.end());  // NOLINT(*-use-ranges)
    for (const BufferId id : task.reads) {
      const graph::Buffer& buffer = structure.buffer(id);
      key.insert(key.end(), {holder[index_of(buffer.root)], buffer.offset_bytes});
    }
    key.push_back(task.call);

    const std::uint32_t earlier = seen.try_emplace(std::move(key), index).first->second;
    // A result that nothing reads is work that the graph asks for, such as a load to measure.
    if (uses[out].first_reader == graph::kNone || uses[out].is_output) continue;
    first[index] = earlier;
    holder[out] = index_of(structure.tasks[earlier].writes[0]);
  }
  return first;
}

}  // namespace

StructurePtr merge_duplicates(const StructurePtr& input, const std::atomic<bool>* /*stop*/) {
  if (input->calls.empty()) return nullptr;
  const graph::Adjacency edges = graph::infer_edges(*input);
  const std::vector<std::uint32_t> first = find_firsts(*input, edges);
  const graph::Adjacency groups = graph::Adjacency::members(first, first.size());
  if (std::ranges::none_of(first, [&](std::uint32_t task) { return groups[task].size() > 1; })) {
    return nullptr;
  }

  Rewrite rewrite(input, edges);
  for (std::uint32_t task = 0; task < first.size(); ++task) {
    if (first[task] == task) {
      rewrite.replace(groups[task], input->tasks[task]);
    } else {
      // Its readers stay as they are, since a function knows its buffers by their ids.
      rewrite.alias(input->tasks[task].writes[0], input->tasks[first[task]].writes[0]);
    }
  }
  StructurePtr merged = std::move(rewrite).finish();
  // A graph may compute a value again so as not to hold it meanwhile.
  return plan::peak_device_bytes(*merged) <= plan::peak_device_bytes(*input) ? merged : nullptr;
}

}  // namespace launcher::passes
