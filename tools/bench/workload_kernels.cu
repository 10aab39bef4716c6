#include "workload.hpp"

namespace bench {
namespace {

__device__ unsigned long long now_ns() {
  unsigned long long time = 0;  // NOLINT(misc-const-correctness): the assembly writes it.
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void step(const StepArguments arguments) {
  const unsigned long long start = arguments.nanoseconds == 0 ? 0 : now_ns();
  const unsigned i = (blockIdx.x * blockDim.x) + threadIdx.x;
  float sum = 0;
#pragma unroll
  for (int input = 0; input < kMaxInputs; ++input) {
    if (input < arguments.inputs) sum += arguments.in[input][i];
  }
  if (arguments.inputs > 1) sum /= static_cast<float>(arguments.inputs);
  while (arguments.nanoseconds != 0 && now_ns() - start < arguments.nanoseconds) {
  }
  arguments.out[i] = (sum * 0.999F) + arguments.add;
}

}  // namespace

const void* step_kernel() { return reinterpret_cast<const void*>(step); }

void Workload::launch(const Node& node, cudaStream_t stream) const {
  step<<<blocks, kThreads, 0, stream>>>(node.arguments);
}

}  // namespace bench
