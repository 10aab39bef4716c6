// The tasks that run generated kernels.
#pragma once

#include "codegen/kernel.hpp"
#include "passes/rewrite.hpp"

namespace launcher::passes {

/// Two branches of a graph run side by side for less than it costs to keep them in step.
inline constexpr std::size_t kLeastBatched = 3;

/// `reads` and `writes` have each kernel's buffers in turn.
graph::Task task_for(codegen::Kernels kernels, std::vector<BufferId> reads,
                     std::vector<BufferId> writes, Rewrite& rewrite);

/// Null unless task_for() made the task.
const codegen::Kernels* kernels_of(const graph::Structure& structure, std::size_t task);

inline bool is_group(const graph::Structure& structure, std::size_t task) {
  return kernels_of(structure, task) != nullptr;
}

}  // namespace launcher::passes
