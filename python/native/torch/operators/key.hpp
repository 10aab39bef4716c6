#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace launcher::pytorch {

/// A digest of 128 bits, which is wide enough to stand for what went into it.
struct Key {
  void mix(std::uint64_t word) noexcept {
    low = (low ^ word) * 0x9E3779B97F4A7C15U;
    low ^= low >> 29U;
    high = std::rotl((high + word) * 0xC2B2AE3D27D4EB4FU, 31) ^ low;
  }
  void mix(std::int64_t number) noexcept { mix(static_cast<std::uint64_t>(number)); }
  void mix(const void* address) noexcept { mix(reinterpret_cast<std::uint64_t>(address)); }
  void mix(const Key& other) noexcept {
    mix(other.low);
    mix(other.high);
  }
  void mix(std::string_view text) noexcept {
    for (const char letter : text) mix(std::int64_t{letter});
    mix(text.size());
  }
  bool operator==(const Key&) const = default;

  struct Hash {
    std::size_t operator()(const Key& key) const noexcept { return key.low; }
  };

  std::uint64_t low = 0x243F6A8885A308D3U;
  std::uint64_t high = 0x13198A2E03707344U;
};

}  // namespace launcher::pytorch
