#pragma once

// Standard normal values that are the same bits on every device: Philox4x32-10 and the Box-Muller
// transform, from correctly rounded operations only. Compile it with contraction off.

#include <cstdint>

#include "kernels/arithmetic.hpp"

namespace launcher::kernels {

template <typename T>
struct Four {
  T at[4];  // NOLINT(modernize-avoid-c-arrays): std::array is not for device code.
};

LAUNCHER_PORTABLE Four<std::uint32_t> philox(std::uint64_t key, std::uint64_t counter) {
  const auto low = [](std::uint64_t x) { return static_cast<std::uint32_t>(x); };
  const auto high = [](std::uint64_t x) { return static_cast<std::uint32_t>(x >> 32U); };
  Four<std::uint32_t> state{{low(counter), high(counter), 0, 0}};
  for (std::uint32_t round = 0; round < 10; ++round) {
    const std::uint64_t first = std::uint64_t{0xD2511F53} * state.at[0];
    const std::uint64_t second = std::uint64_t{0xCD9E8D57} * state.at[2];
    state = {{high(second) ^ state.at[1] ^ (low(key) + round * 0x9E3779B9U), low(second),
              high(first) ^ state.at[3] ^ (high(key) + round * 0xBB67AE85U), low(first)}};
  }
  return state;
}

/// sqrt(-2 ln u), for u in (0, 1] made of `bits`.
LAUNCHER_PORTABLE float normal_radius(std::uint32_t bits) {
  const float u = (static_cast<float>(bits) + 0.5F) * 0x1p-32F;
  // u = m * 2^exponent with m near 1, where the series of ln m = 2 atanh s is short.
  const int exponent = static_cast<int>(bits_of(u) - bits_of(0.70710678F)) >> 23;
  const float m = float_of(bits_of(u) - (static_cast<unsigned>(exponent) << 23U));
  const float s = (m - 1) / (m + 1);
  const float q = s * s;
  const float ln_m =
      2 * s * (1 + q * (1.0F / 3 + q * (1.0F / 5 + q * (1.0F / 7 + q * (1.0F / 9)))));
  return sqrt(-2 * (static_cast<float>(exponent) * 0.69314718F + ln_m));
}

struct Direction {
  float x;
  float y;
};

/// A point of the unit circle: 24 bits give an angle within a quarter turn, and two the quarter.
LAUNCHER_PORTABLE Direction direction(std::uint32_t bits) {
  const float a = (static_cast<float>(bits >> 8U) - 0x1p23F + 0.5F) * (1.57079633F * 0x1p-24F);
  const float q = a * a;
  const float sine =
      a * (1 - q * (1.0F / 6 - q * (1.0F / 120 - q * (1.0F / 5040 - q * (1.0F / 362880)))));
  const float cosine = 1 - q * (0.5F - q * (1.0F / 24 - q * (1.0F / 720 - q * (1.0F / 40320))));
  const Direction turned = (bits & 1U) != 0 ? Direction{-sine, cosine} : Direction{cosine, sine};
  return (bits & 2U) != 0 ? Direction{-turned.x, -turned.y} : turned;
}

/// Elements 4 * group to 4 * group + 3 of the sequence for `seed`.
template <typename T>
LAUNCHER_PORTABLE Four<T> normals(std::uint64_t seed, std::uint64_t group, double scale) {
  const Four<std::uint32_t> bits = philox(seed, group);
  const auto factor = static_cast<Compute<T>>(scale);
  Four<T> values{};
  for (int i = 0; i < 4; i += 2) {
    const float radius = normal_radius(bits.at[i]);
    const Direction unit = direction(bits.at[i + 1]);
    values.at[i] = convert<T>(radius * unit.x * factor);
    values.at[i + 1] = convert<T>(radius * unit.y * factor);
  }
  return values;
}

}  // namespace launcher::kernels
