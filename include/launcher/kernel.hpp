#pragma once

#include <array>
#include <cstdint>
#include <filesystem>
#include <string>
#include <variant>
#include <vector>

#include "launcher/graph.hpp"

namespace launcher {

/// A kernel argument that is a buffer's address.
struct BufferArg {
  enum class Use : std::uint8_t { kIn, kOut, kInOut };
  BufferId buffer;
  Use use = Use::kInOut;
};

/// A kernel argument that is a number, passed as `dtype`.
struct ScalarArg {
  DType dtype = DType::kInt32;
  std::variant<std::int64_t, double> value;
};

using KernelArg = std::variant<BufferArg, ScalarArg>;

/// A launch of the user's own kernel: the `kernel` operation.
struct KernelSpec {
  std::string id;
  /// A .cu, .ptx, .cubin or .fatbin file. Give either this or `source`.
  std::filesystem::path module;
  /// CUDA C++.
  std::string source;
  /// The kernel's name; for CUDA C++ also a template instance, such as "scale<float>".
  std::string entry;
  std::array<std::int64_t, 3> grid{1, 1, 1};
  std::array<std::int64_t, 3> block{1, 1, 1};
  std::int64_t shared_bytes = 0;
  std::vector<KernelArg> args;
  std::vector<TaskId> after;
  bool notify = false;
};

/// Reads the module now. Compiling it, and checking the arguments against it, happen when the
/// graph is prepared.
TaskId add_kernel(Graph& graph, const KernelSpec& spec);

}  // namespace launcher
