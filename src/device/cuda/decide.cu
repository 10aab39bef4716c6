#include "device/cuda/decide.hpp"

namespace launcher::device {
namespace {

// How soon a loop notices a cancel or an alarm.
constexpr std::uint64_t kPollPeriodNs = 1'000'000;

__global__ void set_condition(const DecideArgs args) {
  std::uint64_t now_ns = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now_ns));
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
#endif
  cudaGraphSetConditional(args.handle,
                          decide(args.decision, args.is_first, now_ns, kPollPeriodNs) ? 1 : 0);
}

}  // namespace

const void* decide_kernel() { return reinterpret_cast<const void*>(set_condition); }

}  // namespace launcher::device
