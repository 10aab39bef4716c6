#pragma once

// The element types and the conversions between them, for the host, nvcc and NVRTC alike.
// NVRTC has no standard library, so this file includes nothing.

#ifdef __CUDACC__
#define LAUNCHER_PORTABLE __host__ __device__ __forceinline__
#else
#define LAUNCHER_PORTABLE inline
#endif

namespace launcher::kernels {

struct Float16 {
  unsigned short bits;
};
struct BFloat16 {
  unsigned short bits;
};

template <typename A, typename B>
inline constexpr bool kSame = false;
template <typename A>
inline constexpr bool kSame<A, A> = true;

template <typename T>
concept Half = kSame<T, Float16> || kSame<T, BFloat16>;
template <typename T>
concept Real = kSame<T, float> || kSame<T, double>;
template <typename T>
concept Integer = !Half<T> && !Real<T> && requires(T x) { x % x; };

template <typename T>
struct ComputeType {
  using Type = T;
};
template <Half T>
struct ComputeType<T> {
  using Type = float;
};
/// The type that arithmetic on T is done in.
template <typename T>
using Compute = typename ComputeType<T>::Type;  // NOLINT(readability-redundant-typename): clang 14

/// Integer arithmetic goes through this type, so that overflow wraps around.
using Wrapping = unsigned long long;

template <Integer T>
inline constexpr bool kSigned = static_cast<T>(-1) < T{0};
template <Integer T>
inline constexpr T kHighest = static_cast<T>(~Wrapping{0} >> (64 - 8 * sizeof(T) + kSigned<T>));
template <Integer T>
inline constexpr T kLowest = static_cast<T>(~kHighest<T>);

LAUNCHER_PORTABLE unsigned bits_of(float x) { return __builtin_bit_cast(unsigned, x); }
LAUNCHER_PORTABLE float float_of(unsigned bits) { return __builtin_bit_cast(float, bits); }

template <typename T>
LAUNCHER_PORTABLE bool is_nan(T x) {
  return x != x;  // NOLINT(misc-redundant-expression)
}

LAUNCHER_PORTABLE float widen(BFloat16 x) { return float_of(unsigned{x.bits} << 16U); }

LAUNCHER_PORTABLE float widen(Float16 x) {
#ifdef __CUDA_ARCH__
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
#else
  const unsigned sign = (x.bits & 0x8000U) << 16U;
  const unsigned magnitude = x.bits & 0x7FFFU;
  if (magnitude >= 0x7C00U) return float_of(sign | 0x7F800000U | (magnitude << 13U));
  if (magnitude >= 0x0400U) return float_of(sign | ((magnitude << 13U) + 0x38000000U));
  return float_of(sign | bits_of(static_cast<float>(magnitude) * 0x1p-24F));
#endif
}

/// Drops the low `count` bits, rounding to nearest and ties to even.
LAUNCHER_PORTABLE unsigned round_off(unsigned bits, unsigned count) {
  return (bits + (1U << (count - 1)) - 1 + ((bits >> count) & 1U)) >> count;
}

LAUNCHER_PORTABLE unsigned short bfloat16_bits(float x) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  unsigned short bits;
  asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  return static_cast<unsigned short>(is_nan(x) ? 0x7FFFU : round_off(bits_of(x), 16));
#endif
}

LAUNCHER_PORTABLE unsigned short float16_bits(float x) {
#ifdef __CUDA_ARCH__
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
#else
  if (is_nan(x)) return 0x7FFFU;
  const unsigned magnitude = bits_of(x) & 0x7FFFFFFFU;
  unsigned bits = 0x7C00U;
  if (magnitude < bits_of(0x1p-14F)) {
    // Floats next to one half are as far apart as float16's subnormals, so the sum rounds for us.
    bits = bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F);
  } else if (magnitude < bits_of(65536.0F)) {
    bits = round_off(magnitude - 0x38000000U, 13);
  }
  return static_cast<unsigned short>(((bits_of(x) >> 16U) & 0x8000U) | bits);
#endif
}

/// The float from which a half type rounds as it would straight from `x`.
LAUNCHER_PORTABLE float round_to_odd(double x) {
  const auto nearest = static_cast<float>(x);
  if (static_cast<double>(nearest) == x) return nearest;
  const bool overshot = x > 0 ? nearest > x : nearest < x;
  return float_of((bits_of(nearest) - (overshot ? 1U : 0U)) | 1U);
}

/// Floats round to nearest. A float becomes an integer by truncating and saturating, with NaN as
/// 0. A narrower integer keeps the low bits.
template <typename To, typename From>
LAUNCHER_PORTABLE To convert(From x) {
  if constexpr (kSame<To, From>) {
    return x;
  } else if constexpr (Half<From>) {
    return convert<To>(widen(x));
  } else if constexpr (Half<To> && kSame<From, double>) {
    return convert<To>(round_to_odd(x));
  } else if constexpr (kSame<To, Float16>) {
    return {float16_bits(static_cast<float>(x))};
  } else if constexpr (kSame<To, BFloat16>) {
    return {bfloat16_bits(static_cast<float>(x))};
  } else if constexpr (Integer<To> && Real<From>) {
    if (is_nan(x)) return 0;
    if (x >= static_cast<From>(kHighest<To>)) return kHighest<To>;
    return x <= static_cast<From>(kLowest<To>) ? kLowest<To> : static_cast<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

}  // namespace launcher::kernels
