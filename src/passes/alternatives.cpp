// Tasks give way to the alternatives that their graph offers: see Graph::add_alternative().
#include "passes/edges.hpp"
#include "passes/rewrite.hpp"

namespace launcher::passes {
namespace {

// No pass before these joins tasks, so each of the input's stands for one of the user's.
StructurePtr take_alternatives(Alternative kind, const StructurePtr& input) {
  const graph::Structure& origin = input->as_written();
  std::vector<std::vector<const graph::Task*>> offered;
  for (const graph::Offer& offer : origin.offers) {
    if (offer.kind != kind) continue;
    offered.resize(origin.tasks.size());
    offered[offer.instead_of].push_back(&offer.task);
  }
  if (offered.empty()) return nullptr;

  const graph::Adjacency edges = needed_edges(*input);
  Rewrite rewrite(input, edges);
  for (std::uint32_t task = 0; task < input->tasks.size(); ++task) {
    const auto& instead = offered[first_origin_of(*input, task)];
    if (instead.empty()) rewrite.keep(task);
    for (const graph::Task* other : instead) rewrite.replace({&task, 1}, *other);
  }
  return std::move(rewrite).finish();
}

}  // namespace

StructurePtr change_layouts(const StructurePtr& input, const std::atomic<bool>* /*stop*/) {
  return take_alternatives(Alternative::kOtherLayout, input);
}

StructurePtr spell_out(const StructurePtr& input, const std::atomic<bool>* /*stop*/) {
  return take_alternatives(Alternative::kSpelledOut, input);
}

}  // namespace launcher::passes
