#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>
#include <span>

#include "torch/compat/copy.hpp"

namespace launcher::pytorch::gpu {

cudaError_t enqueue_copies(std::span<const Copy> copies, cudaStream_t stream);
cudaError_t enqueue_in_turn(std::span<const Copy> copies, cudaStream_t stream);
cudaError_t enqueue_words(void* to, std::span<const std::uint64_t> words, cudaStream_t stream);

}  // namespace launcher::pytorch::gpu
