#pragma once

// What the source of every fused kernel starts from. Only NVRTC compiles it.

#include "kernels/formulas.hpp"

#define LAUNCHER_STATIC static __device__ __forceinline__

namespace launcher::kernels {

/// Lets the next kernel start, then waits for the previous one to end, as in thread.cuh.
__device__ __forceinline__ void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// The same in the other order, for a kernel that holds much of a processor while it waits: then
/// no more than one such kernel waits in each chain.
__device__ __forceinline__ void await_inputs_before_next() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/// The T in the low bytes of `bits`.
template <typename T>
__device__ __forceinline__ T number(unsigned long long bits) {
  if constexpr (sizeof(T) == 8) {
    return __builtin_bit_cast(T, bits);
  } else if constexpr (sizeof(T) == 4) {
    const auto low = static_cast<unsigned>(bits);
    return __builtin_bit_cast(T, low);
  } else {
    return static_cast<T>(bits);
  }
}

/// An index out of range ends the context, as in PyTorch's own kernels.
__device__ __forceinline__ long long checked_index(long long index, long long length) {
  assert(index >= 0 && index < length && "an index is out of range");
  return index;
}

/// The rule of `take` and `put`, as in points.hpp.
__device__ __forceinline__ long long checked_index(long long index, long long length,
                                                   long long alarm_word, long long mark) {
  if (index >= -length && index < length) return index < 0 ? index + length : index;
  auto* word = reinterpret_cast<volatile long long*>(alarm_word);
  if (*word == 0) *word = mark;
  return -1;
}

template <typename T>
__device__ __forceinline__ T load_shifted(const T* first, long long shift) {
  return shift < 0 ? T{} : first[shift];
}

template <typename T>
__device__ __forceinline__ void store_shifted(T* first, long long shift, T value) {
  if (shift >= 0) first[shift] = value;
}

/// Neighbouring elements that one instruction moves.
template <typename T, int kCount>
struct Lanes {
  T at[kCount];

  static __device__ __forceinline__ bool is_aligned(const T* address) {
    return reinterpret_cast<unsigned long long>(address) % sizeof(Lanes) == 0;
  }

  __device__ __forceinline__ void load(const T* from) {
    const auto bits = *reinterpret_cast<const decltype(word())*>(from);
    *this = __builtin_bit_cast(Lanes, bits);
  }

  __device__ __forceinline__ void store(T* to) const {
    using Word = decltype(word());
    *reinterpret_cast<Word*>(to) = __builtin_bit_cast(Word, *this);
  }

  static __device__ auto word() {
    if constexpr (sizeof(T) * kCount == 16) {
      return uint4{};
    } else if constexpr (sizeof(T) * kCount == 8) {
      return uint2{};
    } else if constexpr (sizeof(T) * kCount == 4) {
      return 0U;
    } else {
      return static_cast<unsigned short>(0);
    }
  }
};

}  // namespace launcher::kernels
