#pragma once

// Which elements an operation moves where, worked out once from a checked call, for either device.

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "graph/strides.hpp"
#include "launcher/operation.hpp"

namespace launcher::ops {

using graph::broadcast_shapes;
using graph::dense_strides;
using graph::is_one_to_one;

/// A walk over the output of a binary operation and its two operands.
struct BinaryLayout {
  struct Dimension {
    std::int64_t extent;
    std::array<std::int64_t, 2> stride;
  };

  DType dtype{};
  /// The innermost run of the output. Each operand's stride along it is 0 or 1.
  Dimension row{1, {1, 1}};
  /// The dimensions that count rows, innermost first. Neighbours are merged where they can be.
  std::vector<Dimension> outer;
  std::int64_t rows = 1;
  /// Which operand, if either, is a number, and the bytes of that number in the compute type.
  std::optional<std::size_t> number_side;
  std::uint64_t number = 0;

  /// Where a row of the output starts in each operand.
  [[nodiscard]] std::array<std::int64_t, 2> offsets_of(std::int64_t index) const;
  /// The operands' addresses; null for the number.
  [[nodiscard]] std::array<const void*, 2> operands(const TaskContext& context) const {
    if (!number_side) return {context.in(0), context.in(1)};
    std::array<const void*, 2> addresses{};
    addresses[1 - *number_side] = context.in(0);
    return addresses;
  }
};
BinaryLayout binary_layout(const OpCall::Input& a, const OpCall::Input& b, const TensorType& out);

enum class Reduction : std::uint8_t { kSum, kMean, kMax, kMin };

/// An array seen as [outer, length, inner].
struct AxisLayout {
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;
  /// If not 0, a reduction's input is not the task's, but a copy in this much of its scratch.
  std::size_t staged_bytes = 0;

  [[nodiscard]] const void* input(const TaskContext& context) const {
    return staged_bytes != 0 ? context.scratch : context.in(0);
  }
  [[nodiscard]] void* free_scratch(const TaskContext& context) const {
    return static_cast<std::byte*>(context.scratch) + staged_bytes;
  }
};
AxisLayout axis_layout(const Shape& shape, std::size_t axis);

struct NormLayout {
  DType dtype{};
  AxisLayout rows;
  double eps = 0;
  /// Whether a row's mean is taken off first.
  bool centers = false;

  /// The input, the scale and the shift; null for one that is not given.
  static std::array<const void*, 3> inputs(const TaskContext& context) {
    std::array<const void*, 3> addresses{};
    for (std::size_t i = 0; i < context.reads.size(); ++i) addresses[i] = context.in(i);
    return addresses;
  }
};

/// A block of `rows` by `width` elements that goes from an input to the output.
struct BlockCopy {
  std::size_t input = 0;
  std::int64_t rows = 0;
  std::int64_t width = 0;
  std::int64_t from_offset = 0;
  std::int64_t from_pitch = 0;
  std::int64_t to_offset = 0;
  std::int64_t to_pitch = 0;
};

/// out[m, n] = a[m, k] b[k, n] + bias, where a transposed matrix is stored the other way round.
/// The output holds one such product for each point of `batch`.
struct MatmulLayout {
  /// In elements. A stride is 0 where one matrix serves them all.
  struct Dimension {
    std::int64_t extent = 1;
    std::int64_t a_stride = 0;
    std::int64_t b_stride = 0;
  };

  DType dtype{};
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  bool transpose_a = false;
  bool transpose_b = false;
  std::optional<TensorType> bias;
  /// The output is also an input.
  bool in_place = false;
  /// Innermost first, and as few as can be. There is at least one.
  std::vector<Dimension> batch;
  /// As NumPy shapes it, which is what the bias broadcasts to.
  TensorType output;
  /// It is the rows of `a` times a vector, and nothing else.
  bool is_row_product = false;

  [[nodiscard]] std::int64_t products() const;
  /// Where the matrices of the product at that position start in `a` and `b`.
  [[nodiscard]] std::array<std::int64_t, 2> offsets(std::int64_t product) const;
};

}  // namespace launcher::ops
