#pragma once

// The built-in operations on the current CUDA device. Every call has been checked and has an output
// that is not empty. These are defined only in a build with CUDA.

#include <chrono>
#include <string_view>
#include <vector>

#include "launcher/graph.hpp"
#include "ops/geometry.hpp"
#include "ops/kernel/operation.hpp"

namespace launcher::ops::cuda {

PreparedOp unary(std::string_view op, const OpCall& call);
PreparedOp binary(std::string_view op, const OpCall& call);
PreparedOp cast(const OpCall& call, PrepareContext& context);
PreparedOp copy_blocks(DType dtype, const std::vector<BlockCopy>& blocks);
PreparedOp reduce(Reduction reduction, DType dtype, const AxisLayout& layout);
PreparedOp softmax(DType dtype, const AxisLayout& layout);
PreparedOp norm(const NormLayout& layout);
PreparedOp row_products(const MatmulLayout& layout);
PreparedOp matmul(const MatmulLayout& layout, PrepareContext& context);
PreparedOp delay(std::chrono::nanoseconds duration);
PreparedOp user_kernel(const std::shared_ptr<const KernelModule>& module, KernelCall call,
                       PrepareContext& context);

void enqueue_contents(const Contents& contents, const TensorType& type, void* address,
                      Stream stream);
void preload();

}  // namespace launcher::ops::cuda
