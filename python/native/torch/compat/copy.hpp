#pragma once

#include <cstddef>

namespace launcher::pytorch::gpu {

inline constexpr std::size_t kMostWords = 32;

struct Copy {
  void* to = nullptr;
  const void* from = nullptr;
  std::size_t size_bytes = 0;
};

}  // namespace launcher::pytorch::gpu
