// How a generated product divides its work among blocks and threads.
#pragma once

#include <vector>

#include "codegen/kernel.hpp"

namespace launcher::codegen {

/// As in kernels/product.cuh.
enum class Packing : std::uint8_t { kNone, kAlongDepth, kAcross, kWindow };

/// All of a kernel with products that bears on its tiling.
struct ProductShape {
  ProductShape(const Kernel& kernel, std::size_t count, bool has_tensor_cores);

  auto operator<=>(const ProductShape&) const = default;

  /// How many such kernels share the launch.
  std::size_t copies = 1;
  std::int64_t batches = 1;
  std::int64_t rows = 1;
  std::int64_t columns = 1;
  std::int64_t depth = 1;
  int products = 1;
  /// The elements in 16 bytes.
  int terms = 4;
  Packing a = Packing::kNone;
  Packing b = Packing::kNone;
  bool fetches_early = false;
  bool uses_tensor_cores = false;
};

/// A block of 256 threads makes a tile of the result. Each number is a power of two.
struct Tiling {
  /// Of one thread.
  int rows = 1;
  int columns = 1;
  /// How many threads differ in their rows, in their columns, and in their terms of the sum. With
  /// tensor cores, the same eight lanes count for rows and for columns.
  int row_threads = 1;
  int column_threads = 1;
  int depth_threads = 1;
  /// How many neighbouring lanes differ in their columns.
  int column_lanes = 1;
  /// How many rounds of its columns a thread holds at once.
  int rounds_at_once = 1;

  /// For one copy.
  [[nodiscard]] std::int64_t blocks(const ProductShape& shape) const;
  /// A guess, for a card like the H100.
  [[nodiscard]] double estimate_us(const ProductShape& shape) const;
};

/// All that work for the shape, the likely fastest first.
std::vector<Tiling> tilings_for(const ProductShape& shape);
/// The first of those. It remembers the last few shapes.
Tiling best_tiling(const ProductShape& shape);

/// Whether it is likely to be faster than cuBLAS or cuDNN, and a pointwise kernel.
bool beats_library(const Kernel& kernel, bool is_convolution);

}  // namespace launcher::codegen
