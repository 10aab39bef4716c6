#pragma once

// Which elements an operation moves where, worked out once from a checked call, for either device.

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "launcher/operation.hpp"

namespace launcher::ops {

/// The shape that NumPy's broadcasting gives, if any.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

/// The strides of a dense, row-major array that is not empty, in elements.
Shape dense_strides(const Shape& shape);
/// Whether each stride steps over all that the smaller ones reach, so that no two elements meet.
bool is_one_to_one(const Shape& shape, const Shape& strides);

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

  /// The operands' addresses; null for the number.
  [[nodiscard]] std::array<const void*, 2> operands(const TaskContext& context) const {
    if (!number_side) return {context.in(0), context.in(1)};
    std::array<const void*, 2> addresses{};
    addresses[1 - *number_side] = context.in(0);
    return addresses;
  }
};
BinaryLayout binary_layout(const OpCall::Input& a, const OpCall::Input& b, const TensorType& out);

enum class Reduction : std::uint8_t { kSum, kMean, kMax };

/// An array seen as [outer, length, inner].
struct AxisLayout {
  std::int64_t outer = 1;
  std::int64_t length = 1;
  std::int64_t inner = 1;
};
AxisLayout axis_layout(const Shape& shape, std::size_t axis);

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
struct MatmulLayout {
  DType dtype{};
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  bool transpose_a = false;
  bool transpose_b = false;
  std::optional<TensorType> bias;
  /// The output is also an input.
  bool in_place = false;
};

}  // namespace launcher::ops
