#pragma once

// What a generated kernel needs to combine the values of a row. Only NVRTC compiles it.

#include "kernels/fused.cuh"

namespace launcher::kernels {

/// A block takes `kRows` rows, with `kColumns` threads for each. Neighbouring threads have
/// neighbouring rows if `kRowsFirst`, and otherwise the same one.
template <int kRows, int kColumns, bool kRowsFirst>
struct RowBlock {
  static __device__ __forceinline__ unsigned row() { return (blockIdx.x * kRows) + own_row(); }
  static __device__ __forceinline__ unsigned column() {
    return kRowsFirst ? threadIdx.x / kRows : threadIdx.x % kColumns;
  }

  /// Every thread must call it. Those of one row all get the same result.
  template <typename Op>
  static __device__ __forceinline__ float combine(float value) {
    constexpr int kUnit = kRowsFirst ? kRows : 1;
    constexpr int kLanes = kColumns < 32 / kUnit ? kColumns : 32 / kUnit;
#pragma unroll
    for (int distance = kLanes / 2; distance != 0; distance /= 2) {
      value = Op::apply(value, __shfl_xor_sync(~0U, value, distance * kUnit));
    }
    if constexpr (kColumns > kLanes) {
      __shared__ float parts[kColumns / kLanes][kRows];
      __syncthreads();
      if (column() % kLanes == 0) parts[column() / kLanes][own_row()] = value;
      __syncthreads();
      value = parts[0][own_row()];
#pragma unroll
      for (int part = 1; part < kColumns / kLanes; ++part) {
        value = Op::apply(value, parts[part][own_row()]);
      }
    }
    return value;
  }

 private:
  static __device__ __forceinline__ unsigned own_row() {
    return kRowsFirst ? threadIdx.x % kRows : threadIdx.x / kColumns;
  }
};

#if __CUDA_ARCH__ >= 900
/// The same for a cluster of `kBlocks` blocks that takes one row.
template <int kBlocks, int kThreads>
struct RowCluster {
  /// A block's shared memory may be written only once that block is known to run.
  __device__ __forceinline__ RowCluster() { meet(); }

  static __device__ __forceinline__ unsigned row() { return blockIdx.x / kBlocks; }
  static __device__ __forceinline__ unsigned column() {
    return (blockIdx.x % kBlocks * kThreads) + threadIdx.x;
  }

  /// Each warp hands its value to every block, so none reads another's memory, and any may end
  /// first.
  template <typename Op>
  __device__ __forceinline__ float combine(float value) {
    float* parts = next_parts();
    const unsigned lane = threadIdx.x % 32;
    value = Warp::combine<Op>(value);
    if (lane < kBlocks) {
      *static_cast<float*>(__cluster_map_shared_rank(&parts[column() / 32], lane)) = value;
    }
    meet();
    value = parts[lane];
#pragma unroll
    for (int first = 32; first < kWarps; first += 32) value = Op::apply(value, parts[first + lane]);
    return Warp::combine<Op>(value);
  }

 private:
  using Warp = RowBlock<1, 32, false>;
  static constexpr int kWarps = kBlocks * kThreads / 32;
  static_assert(kWarps % 32 == 0, "each lane takes as many parts");

  // A block may be one call ahead of another.
  __device__ __forceinline__ float* next_parts() {
    __shared__ float parts[2][kWarps];
    return parts[calls_++ % 2];
  }

  static __device__ __forceinline__ void meet() {
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
  }

  int calls_ = 0;
};
#endif

}  // namespace launcher::kernels
