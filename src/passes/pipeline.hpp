#pragma once

#include <cstdint>
#include <span>

#include "passes/pass.hpp"

namespace launcher::passes {

/// Those of list.inc.
std::span<const Pass> all();
/// Those whose kernels a GPU of this compute capability can run.
std::span<const Pass> for_architecture(int architecture);

struct Rewritten {
  StructurePtr structure;
  /// The passes that changed something.
  std::uint32_t applied = 0;
};

/// Runs, in order, each pass whose bit is set in `wanted`, also on the bodies of loops and
/// branches.
Rewritten run(std::span<const Pass> passes, std::uint32_t wanted, StructurePtr structure,
              const std::atomic<bool>* stop = nullptr);

}  // namespace launcher::passes
