#include <memory>
#include <stdexcept>

#include "tools/soak/bare_kernel.hpp"

namespace soak {
namespace {

constexpr int kBlocks = 16;
constexpr int kThreads = 256;

__global__ void add_one(float* x) { x[blockIdx.x * blockDim.x + threadIdx.x] += 1; }

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

}  // namespace

std::function<void()> bare_kernel(int gpu) {
  check(cudaSetDevice(gpu));
  float* data = nullptr;
  check(cudaMalloc(&data, sizeof(float) * kBlocks * kThreads));
  const std::shared_ptr<float> memory(data, cudaFree);
  cudaStream_t made = nullptr;
  check(cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking));
  const std::shared_ptr<CUstream_st> stream(made, cudaStreamDestroy);
  return [memory, stream] {
    add_one<<<kBlocks, kThreads, 0, stream.get()>>>(memory.get());
    check(cudaGetLastError());
    check(cudaStreamSynchronize(stream.get()));
  };
}

}  // namespace soak
