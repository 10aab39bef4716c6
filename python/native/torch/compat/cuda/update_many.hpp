#pragma once

#include <cuda_runtime_api.h>

#include <span>

#include "torch/compat/update.hpp"

namespace launcher::pytorch::gpu {

enum class Precision : std::uint8_t { kFloat32, kFloat16, kBFloat16 };

cudaError_t enqueue_update(Precision precision, const UpdateRule& rule,
                           const UpdateNumbers& numbers, const UpdateNumbers* late,
                           std::span<const Updated> tensors, cudaStream_t stream);

}  // namespace launcher::pytorch::gpu
