#pragma once

#include <array>
#include <span>

#include "codegen/tiling.hpp"

namespace launcher::codegen {

inline constexpr const char* kEntry = "fused";
/// The first architectures with tensor cores for every type, and with clusters of blocks.
inline constexpr int kAmpere = 80;
inline constexpr int kHopper = 90;

/// What a kernel is told of its shape as it is launched.
struct Measures {
  /// The count of points or of rows.
  std::int64_t extent = 0;
  /// Of a loose kernel.
  std::vector<std::uint32_t> sizes;
};

/// CUDA C++ for a kernel. It holds the types, and unless the kernel is loose the strides and the
/// shape's inner extents, but no name, offset or number. So kernels that differ only in those have
/// equal text. It is safe to launch early.
struct Source {
  std::string text;
  std::int64_t threads = 0;
  int block_threads = 0;
  Measures measures;
};
/// With several `copies`, the second dimension of the grid chooses among their arguments.
Source generate_source(const Kernel& kernel, std::size_t copies = 1, int architecture = kHopper);
Source generate_product(const Kernel& kernel, const ProductShape& shape, const Tiling& tiling);
Source generate_rows(const Kernel& kernel, std::size_t copies, bool has_clusters);

inline constexpr std::int64_t kLongestRowInBlock = 32768;
/// The least whose registers hold a row. Without that the kernel cannot be generated.
enum class RowRoom : std::uint8_t { kBlock, kCluster, kNone };

// These two are for a kernel with rows.
bool has_rows_side_by_side(const Kernel& kernel);
RowRoom room_for_rows(const Kernel& kernel);

/// Its one parameter: for each kernel, each operand's address, each number, and the measures. It
/// takes only as much as it needs.
using Arguments = std::array<std::uint64_t, 4096 / sizeof(std::uint64_t)>;
void pack_arguments(std::span<const Kernel> kernels, const Measures& measures,
                    const TaskContext& context, Arguments& arguments);
std::size_t words_before_sizes(const Kernel& kernel);
/// How many such kernels have room in that.
std::size_t most_in_one_launch(const Kernel& kernel);

}  // namespace launcher::codegen
