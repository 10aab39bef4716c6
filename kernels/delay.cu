#include "kernels/thread.cuh"

namespace launcher::kernels {
namespace {

__device__ __forceinline__ std::uint64_t now_ns() {
  std::uint64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void delay(DelayArgs args) {
  if (threadIdx.x != 0) return;
  const std::uint64_t start = now_ns();
  while (now_ns() - start < args.nanoseconds) {
  }
}

}  // namespace

Kernel delay_kernel() { return address_of(delay); }

}  // namespace launcher::kernels
