#include "device/cuda/check.hpp"
#include "support/work_kernels.hpp"

namespace launcher::testing::gpu {
namespace {

__global__ void mix_kernel(std::int32_t* out, const std::int32_t* a, const std::int32_t* b,
                           std::int32_t salt) {
  *out = mix(*a, *b, salt);
}

__global__ void raise_kernel(volatile std::int32_t* word) {
  *word = 1;
  __threadfence_system();
}

__global__ void await_kernel(const volatile std::int32_t* word, volatile std::int32_t* timeouts) {
  // No card's clock is slower than 1 GHz under load, so this is an upper bound.
  const long long start = clock64();
  while (*word == 0) {
    if (clock64() - start > kPatienceSeconds * 1'000'000'000LL) {
      *timeouts = 1;
      return;
    }
  }
}

}  // namespace

void preload() {
  cudaFuncAttributes attributes{};
  device::check(cudaFuncGetAttributes(&attributes, mix_kernel), "loading a test kernel");
  device::check(cudaFuncGetAttributes(&attributes, raise_kernel), "loading a test kernel");
  device::check(cudaFuncGetAttributes(&attributes, await_kernel), "loading a test kernel");
}

void launch_mix(cudaStream_t stream, std::int32_t* out, const std::int32_t* a,
                const std::int32_t* b, std::int32_t salt) {
  mix_kernel<<<1, 1, 0, stream>>>(out, a, b, salt);
}

void launch_raise(cudaStream_t stream, std::int32_t* word) {
  raise_kernel<<<1, 1, 0, stream>>>(word);
}

void launch_await(cudaStream_t stream, const std::int32_t* word, std::int32_t* timeouts) {
  await_kernel<<<1, 1, 0, stream>>>(word, timeouts);
}

}  // namespace launcher::testing::gpu
