#pragma once

#include <cstddef>

namespace launcher::pytorch::gpu {

inline constexpr std::size_t kMostWords = 32;
/// So many copies of up to so many bytes are made in turn by one launch.
inline constexpr std::size_t kMostInTurn = 8;
inline constexpr std::size_t kMostBytesInTurn = 32768;

struct Copy {
  void* to = nullptr;
  /// Null stands for zeros.
  const void* from = nullptr;
  std::size_t size_bytes = 0;
};

}  // namespace launcher::pytorch::gpu
