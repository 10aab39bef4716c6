#pragma once

// What every kernel's threads do: find their place, wait for their inputs, and move packs.

#include <cstdint>

#include "kernels/kernels.hpp"
#include "kernels/numbers.hpp"

namespace launcher::kernels {

template <typename Args>
Kernel address_of(void (*kernel)(Args)) {
  return reinterpret_cast<Kernel>(kernel);
}

/// Lets the next kernel start, then waits for the previous one to end. Every thread must call it
/// before it touches memory or returns. No pointer may be __restrict__: the compiler would be free
/// to move its loads above the wait.
__device__ __forceinline__ void await_inputs() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
#endif
}

__device__ __forceinline__ std::int64_t thread_index() {
  return std::int64_t{blockIdx.x} * kBlockSize + threadIdx.x;
}

/// Divides `index` in place and returns the remainder.
__device__ __forceinline__ std::int64_t split_off(std::int64_t& index, const Divisor& divisor) {
  const auto whole = static_cast<std::uint64_t>(index);
  index =
      static_cast<std::int64_t>((__umul64hi(whole, divisor.multiplier) + whole) >> divisor.shift);
  return static_cast<std::int64_t>(whole) - index * divisor.value;
}

template <typename T>
inline constexpr int kPackSize = kPackBytes / sizeof(T);

template <typename T, int kSize = kPackSize<T>>
struct alignas(sizeof(T) * kSize < kPackBytes ? sizeof(T) * kSize : kPackBytes) Pack {
  T at[kSize];  // NOLINT(modernize-avoid-c-arrays): std::array is not for device code.
};

template <typename T, int kSize = kPackSize<T>>
__device__ __forceinline__ Pack<T, kSize> repeated(T value) {
  Pack<T, kSize> pack;
#pragma unroll
  for (int i = 0; i < kSize; ++i) pack.at[i] = value;
  return pack;
}

/// The built-in type that one instruction moves `kBytes` as. Copying a Pack itself may be split
/// into its elements.
template <int kBytes>
__device__ auto word() {
  if constexpr (kBytes == 16) {
    return uint4{};
  } else if constexpr (kBytes == 8) {
    return uint2{};
  } else if constexpr (kBytes == 4) {
    return std::uint32_t{};
  } else {
    static_assert(kBytes == 2);
    return std::uint16_t{};
  }
}

template <typename T, int kSize>
__device__ __forceinline__ bool moves_whole(const T* address, std::int64_t available) {
  return available >= kSize && reinterpret_cast<std::uintptr_t>(address) % (sizeof(T) * kSize) == 0;
}

/// Elements past `available` are not read, and are zero.
template <typename T, int kSize = kPackSize<T>>
__device__ __forceinline__ Pack<T, kSize> load(const T* from, std::int64_t available) {
  using Word = decltype(word<sizeof(T) * kSize>());
  using Result = Pack<T, kSize>;
  if (__builtin_expect(moves_whole<T, kSize>(from, available), true)) {
    const Word bits = *reinterpret_cast<const Word*>(from);
    return __builtin_bit_cast(Result, bits);
  }
  const int count = available < kSize ? static_cast<int>(available) : kSize;
  Pack<T, kSize> pack;
#pragma unroll
  for (int i = 0; i < kSize; ++i) pack.at[i] = i < count ? from[i] : T{};
  return pack;
}

/// Elements past `available` are not written.
template <typename T, int kSize>
__device__ __forceinline__ void store(T* to, std::int64_t available, const Pack<T, kSize>& pack) {
  using Word = decltype(word<sizeof(T) * kSize>());
  if (__builtin_expect(moves_whole<T, kSize>(to, available), true)) {
#ifdef __NVCC__
    // nvcc merges a plain assignment with the stores below, and so splits it into elements.
    __stwb(reinterpret_cast<Word*>(to), __builtin_bit_cast(Word, pack));
#else
    *reinterpret_cast<Word*>(to) = __builtin_bit_cast(Word, pack);
#endif
    return;
  }
  const int count = available < kSize ? static_cast<int>(available) : kSize;
#pragma unroll
  for (int i = 0; i < kSize; ++i) {
    if (i < count) to[i] = pack.at[i];
  }
}

template <typename To, typename From, int kSize>
__device__ __forceinline__ Pack<To, kSize> convert_all(const Pack<From, kSize>& from) {
  Pack<To, kSize> to;
#pragma unroll
  for (int i = 0; i < kSize; ++i) to.at[i] = convert<To>(from.at[i]);
  return to;
}

/// The T in the low bytes of `bits`.
template <typename T>
__device__ __forceinline__ T from_bytes(std::uint64_t bits) {
  T value;
  memcpy(&value, &bits, sizeof(T));
  return value;
}

}  // namespace launcher::kernels
