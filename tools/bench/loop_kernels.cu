#include "loop_kernels.hpp"

namespace bench {
namespace {

constexpr int kThreads = 256;

// It leaves the count at 0 for the next run.
__global__ void count_round(int* count, int rounds, cudaGraphConditionalHandle handle) {
  const int next = *count + 1;
  *count = next % rounds;
  cudaGraphSetConditional(handle, next < rounds);
}

__global__ void advance(float* x, float* r, const float* p, const float* ap, const float* rr,
                        const float* pap, int count) {
  const auto i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i >= count) return;
  const float alpha = *rr / *pap;
  x[i] += alpha * p[i];
  r[i] -= alpha * ap[i];
}

__global__ void turn(float* p, const float* r, const float* next_rr, const float* rr, int count) {
  const auto i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < count) p[i] = r[i] + *next_rr / *rr * p[i];
}

__global__ void publish(float* rr, float* for_host, const float* next_rr) {
  *rr = *for_host = *next_rr;
}

}  // namespace

void launch_count_round(cudaStream_t stream, int* count, int rounds,
                        cudaGraphConditionalHandle handle) {
  count_round<<<1, 1, 0, stream>>>(count, rounds, handle);
}

void launch_advance(cudaStream_t stream, float* x, float* r, const float* p, const float* ap,
                    const float* rr, const float* pap, int count) {
  advance<<<(count + kThreads - 1) / kThreads, kThreads, 0, stream>>>(x, r, p, ap, rr, pap, count);
}

void launch_turn(cudaStream_t stream, float* p, const float* r, const float* next_rr,
                 const float* rr, int count) {
  turn<<<(count + kThreads - 1) / kThreads, kThreads, 0, stream>>>(p, r, next_rr, rr, count);
}

void launch_publish(cudaStream_t stream, float* rr, float* for_host, const float* next_rr) {
  publish<<<1, 1, 0, stream>>>(rr, for_host, next_rr);
}

}  // namespace bench
