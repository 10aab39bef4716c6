#pragma once

#include <array>

#include "fuse/kernel.hpp"

namespace launcher::fuse {

inline constexpr const char* kEntry = "fused";

/// CUDA C++ for a kernel. It holds the shape, strides and types, but no name, offset or number, so
/// kernels that differ only in those have equal text.
///
/// It runs in blocks of kernels::kBlockSize threads, and is safe to launch early.
struct Source {
  std::string text;
  std::int64_t threads = 0;
};
Source generate_source(const Kernel& kernel);

/// Its one parameter: each operand's address, then each number. It takes only as much as it needs.
using Arguments = std::array<std::uint64_t, Kernel::kMaxOperands + Kernel::kMaxNumbers>;
Arguments pack_arguments(const Kernel& kernel, const TaskContext& context);

}  // namespace launcher::fuse
