#pragma once

#include <vector>

#include "launcher/operation.hpp"

/// An Operation::cuda that is empty in a build without CUDA.
#if LAUNCHER_HAS_CUDA
#define LAUNCHER_IF_CUDA(...) __VA_ARGS__
#else
#define LAUNCHER_IF_CUDA(...) nullptr
#endif

namespace launcher::ops {

/// Gives `operation` its ways to be prepared, from one function for both devices.
Operation on_both(Operation operation,
                  std::function<PreparedOp(const OpCall&, DeviceKind)> prepare);

// The families of built-in operations. One whose outputs are all empty is never prepared.
// An output either is exactly one of the inputs or overlaps none: the graph refuses the rest.

std::vector<Operation> pointwise_operations();
std::vector<Operation> reduce_operations();
std::vector<Operation> rearrange_operations();
std::vector<Operation> logic_operations();
std::vector<Operation> indexing_operations();
std::vector<Operation> norm_operations();
Operation matmul_operation();
Operation delay_operation();

}  // namespace launcher::ops
