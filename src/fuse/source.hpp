#pragma once

#include "fuse/kernel.hpp"

namespace launcher::fuse {

inline constexpr const char* kEntry = "fused";

/// CUDA C++ for a kernel. It holds the shape, strides and types, but no name, offset or number, so
/// kernels that differ only in those have equal text.
///
/// Its one parameter is 8 bytes for each operand's address and then for each number. It runs in
/// blocks of kernels::kBlockSize threads, and is safe to launch early.
struct Source {
  std::string text;
  std::int64_t threads = 0;
};
Source generate_source(const Kernel& kernel);

}  // namespace launcher::fuse
