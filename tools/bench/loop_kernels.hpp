#pragma once

// The kernels of loop_baselines.cpp.

#include <cuda_runtime_api.h>

namespace bench {

void launch_count_round(cudaStream_t stream, int* count, int rounds,
                        cudaGraphConditionalHandle handle);
void launch_advance(cudaStream_t stream, float* x, float* r, const float* p, const float* ap,
                    const float* rr, const float* pap, int count);
void launch_turn(cudaStream_t stream, float* p, const float* r, const float* next_rr,
                 const float* rr, int count);
void launch_publish(cudaStream_t stream, float* rr, float* for_host, const float* next_rr);

}  // namespace bench
