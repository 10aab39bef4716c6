#pragma once

#include <cstddef>

namespace launcher::pytorch::gpu {

struct Copy {
  void* to = nullptr;
  const void* from = nullptr;
  std::size_t size_bytes = 0;
};

}  // namespace launcher::pytorch::gpu
