// Generated kernels that are alike, and equally far from the graph's start, become one launch.
#include <algorithm>
#include <map>
#include <numeric>

#include "codegen/source.hpp"
#include "passes/edges.hpp"
#include "passes/fuse/fuse.hpp"

namespace launcher::passes {
namespace {

using codegen::Kernel;
using Tasks = std::vector<std::uint32_t>;

// A longer kernel fills the device by itself.
constexpr float kMostCostUs = 10;

// All that the source depends on.
std::vector<std::int64_t> likeness_of(const Kernel& kernel) {
  std::vector<std::int64_t> key;
  const auto add = [&](auto... values) { (key.push_back(static_cast<std::int64_t>(values)), ...); };
  const auto add_all = [&](const auto& values) {
    add(values.size());
    key.insert(key.end(), values.begin(), values.end());
  };
  add_all(kernel.shape);
  add_all(kernel.results);
  add(kernel.loads.size(), kernel.numbers.size(), kernel.nodes.size(), kernel.reduced_dimensions);
  for (std::size_t k = 0; k < kernel.operand_count(); ++k) {
    const Kernel::Operand& operand = kernel.operand(k);
    add(operand.dtype, operand.misalignment_bytes, operand.is_constant,
        operand.shift.value_or(graph::kNone));
    add_all(operand.strides);
  }
  for (const Shape& strides : kernel.counts) add_all(strides);
  for (const Kernel::Node& node : kernel.nodes) {
    add(node.kind, node.dtype);
    add_all(node.inputs);
    add_all(node.op);
  }
  if (const auto& products = kernel.products) {
    add(products->count, products->depth, products->a_step, products->b_step,
        products->batch_dimensions, products->row_dimensions, products->may_use_tf32);
  }
  return key;
}

// By task: the length of the longest path to it. No task waits for another with the same.
Tasks find_levels(const graph::Adjacency& edges) {
  Tasks levels(edges.rows());
  for (std::size_t task = 0; task < levels.size(); ++task) {
    for (const std::uint32_t parent : edges[task]) {
      levels[task] = std::max(levels[task], levels[parent] + 1);
    }
  }
  return levels;
}

// By task: the first of its batch.
Tasks find_leaders(const graph::Structure& structure, const Tasks& levels) {
  std::map<std::pair<std::uint32_t, std::vector<std::int64_t>>, Tasks> alike;
  for (std::uint32_t task = 0; task < levels.size(); ++task) {
    const codegen::Kernels* kernels = kernels_of(structure, task);
    if (kernels == nullptr || kernels->size() != 1) continue;
    const Kernel& kernel = kernels->front();
    if (structure.tasks[task].traits.cost_us <= kMostCostUs &&
        !(kernel.products && kernel.products->window)) {
      alike[{levels[task], likeness_of(kernel)}].push_back(task);
    }
  }
  Tasks leaders(levels.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  for (const auto& [key, tasks] : alike) {
    if (tasks.size() < kLeastBatched) continue;
    const std::size_t most = codegen::most_in_one_launch(kernels_of(structure, tasks[0])->front());
    for (std::size_t i = 0; i < tasks.size(); ++i) leaders[tasks[i]] = tasks[i / most * most];
  }
  return leaders;
}

}  // namespace

StructurePtr batch_kernels(const StructurePtr& input, const std::atomic<bool>* /*stop*/) {
  if (!input->origin) return nullptr;
  const graph::Adjacency edges = needed_edges(*input);
  const Tasks levels = find_levels(edges);
  const Tasks leaders = find_leaders(*input, levels);
  const graph::Adjacency batches = graph::Adjacency::members(leaders, leaders.size());
  if (std::ranges::none_of(leaders, [&](std::uint32_t task) { return batches[task].size() > 1; })) {
    return nullptr;
  }

  Tasks order(levels.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](std::uint32_t task) { return levels[task]; });
  Rewrite rewrite(input, edges);
  for (const std::uint32_t leader : order) {
    if (batches[leader].size() == 1) rewrite.keep(leader);
    if (batches[leader].size() <= 1) continue;
    codegen::Kernels kernels;
    std::vector<BufferId> reads;
    std::vector<BufferId> writes;
    for (const std::uint32_t member : batches[leader]) {
      const graph::Task& task = input->tasks[member];
      kernels.push_back(kernels_of(*input, member)->front());
      reads.insert(reads.end(), task.reads.begin(), task.reads.end());
      writes.insert(writes.end(), task.writes.begin(), task.writes.end());
    }
    rewrite.replace(batches[leader],
                    task_for(std::move(kernels), std::move(reads), std::move(writes), rewrite));
  }
  return std::move(rewrite).finish();
}

}  // namespace launcher::passes
