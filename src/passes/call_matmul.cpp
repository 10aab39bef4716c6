// A task that means a product with a bias in float32 gives way to `matmul`. PyTorch lends
// cuBLASLt too little workspace for it to split a long sum, and then takes up to twice as long.
#include "graph/meaning.hpp"
#include "passes/edges.hpp"
#include "passes/fuse/mapping.hpp"
#include "passes/matmul_calls.hpp"

namespace launcher::passes {
namespace {

fuse::Extent extent_of(const Place& place) {
  return {place.root, place.offset_bytes, place.offset_bytes + place.type.size_bytes()};
}

bool is_worth_it(const MatmulCall& call) {
  const auto is_apart = [&](const Place& in) {
    return !extent_of(in).overlaps(extent_of(call.result));
  };
  return call.bias && call.result.type.dtype == DType::kFloat32 &&
         call.pitch == call.rows.type.shape[1] && call.result.type.shape[1] > 1 &&
         is_apart(call.rows) && is_apart(call.weights) && is_apart(*call.bias);
}

}  // namespace

StructurePtr call_matmul(const StructurePtr& input, const std::atomic<bool>* /*stop*/) {
  graph::Meanings meanings(*input);
  std::vector<std::optional<MatmulCall>> calls;
  for (std::size_t task = 0; task < input->tasks.size(); ++task) {
    if (input->op_name(task) == "matmul") continue;
    const auto* product = std::get_if<means::Product>(&meanings[task]);
    auto call = product != nullptr ? as_matmul(*input, input->tasks[task], *product) : std::nullopt;
    if (!call || !is_worth_it(*call)) continue;
    calls.resize(input->tasks.size());
    calls[task] = std::move(call);
  }
  if (calls.empty()) return nullptr;

  const graph::Adjacency edges = needed_edges(*input);
  Rewrite rewrite(input, edges);
  Builtins builtins(rewrite);
  for (std::uint32_t task = 0; task < calls.size(); ++task) {
    if (calls[task]) {
      builtins.add({&task, 1}, *calls[task]);
    } else {
      rewrite.keep(task);
    }
  }
  return std::move(rewrite).finish();
}

}  // namespace launcher::passes
