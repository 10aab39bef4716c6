#pragma once

// What a generated kernel needs to combine the values of a row. Only NVRTC compiles it.

#include "kernels/fused.cuh"

namespace launcher::kernels {

/// A block takes `kRows` rows, with `kColumns` threads for each. Neighbouring threads have
/// neighbouring rows if `kRowsFirst`, and otherwise the same one.
template <int kRows, int kColumns, bool kRowsFirst>
struct RowBlock {
  static __device__ __forceinline__ unsigned row() {
    return kRowsFirst ? threadIdx.x % kRows : threadIdx.x / kColumns;
  }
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
      if (column() % kLanes == 0) parts[column() / kLanes][row()] = value;
      __syncthreads();
      value = parts[0][row()];
#pragma unroll
      for (int part = 1; part < kColumns / kLanes; ++part) {
        value = Op::apply(value, parts[part][row()]);
      }
    }
    return value;
  }
};

}  // namespace launcher::kernels
