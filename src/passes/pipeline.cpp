#include "passes/pipeline.hpp"

#include <array>

#include "codegen/source.hpp"
#include "graph/edges.hpp"
#include "passes/rewrite.hpp"

namespace launcher::passes {
namespace {

// Runs the pass on a graph and on every body in it. Null if it changes none of them.
StructurePtr run_throughout(const Pass& pass, const StructurePtr& input,
                            const std::atomic<bool>* stop) {
  StructurePtr changed = pass.run(input, stop);
  const StructurePtr& outer = changed ? changed : input;
  std::vector<graph::Control> controls = outer->controls;
  bool has_new_body = false;
  for (graph::Control& control : controls) {
    for (graph::Nested& body : control.bodies) {
      if (StructurePtr inner = run_throughout(pass, body.structure, stop)) {
        body.structure = std::move(inner);
        has_new_body = true;
      }
    }
  }
  if (!has_new_body) return changed;
  const graph::Adjacency edges = graph::infer_edges(*outer);
  Rewrite rewrite(outer, edges);
  rewrite.set_controls(std::move(controls));
  for (std::uint32_t task = 0; task < outer->tasks.size(); ++task) rewrite.keep(task);
  return std::move(rewrite).finish();
}

}  // namespace

std::span<const Pass> all() {
  static constexpr std::array kPasses{
#define LAUNCHER_PASS(name) Pass{#name, name},
#include "passes/list.inc"
#undef LAUNCHER_PASS
  };
  static_assert(kPasses.size() < 32, "a set of passes has a bit for each");
  return kPasses;
}

std::span<const Pass> for_architecture(int architecture) {
  static const std::vector<Pass> kWithoutClusters = [] {
    std::vector<Pass> passes(all().begin(), all().end());
    std::erase_if(passes, [](const Pass& pass) { return pass.run == fuse_long_rows; });
    return passes;
  }();
  return architecture >= codegen::kHopper ? all() : kWithoutClusters;
}

Rewritten run(std::span<const Pass> passes, std::uint32_t wanted, StructurePtr structure,
              const std::atomic<bool>* stop) {
  Rewritten result{std::move(structure)};
  for (std::size_t i = 0; i < passes.size() && (stop == nullptr || !*stop); ++i) {
    if ((wanted >> i & 1U) == 0) continue;
    if (StructurePtr changed = run_throughout(passes[i], result.structure, stop)) {
      result = {std::move(changed), result.applied | 1U << i};
    }
  }
  return result;
}

}  // namespace launcher::passes
