#pragma once

// The built-in kernels as the host sees them. Each takes one struct, runs in blocks of kBlockSize
// threads and is safe to launch early. A pack is the kPackBytes of elements that a thread moves at
// once; one that is unaligned or cut short is moved element by element.
//
// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is not for device code.

#include <bit>
#include <cstdint>
#include <string_view>

#include "kernels/alarm.hpp"
#include "launcher/array.hpp"

namespace launcher::kernels {

/// The address of a __global__ function; null where an operation does not take a type.
using Kernel = const void*;

inline constexpr int kBlockSize = 256;
inline constexpr int kPackBytes = 16;

/// Division of numbers below 2^63 by a constant, as a multiplication and a shift.
struct Divisor {
  std::int64_t value = 1;
  std::uint64_t multiplier = 1;
  int shift = 0;

  static Divisor of(std::int64_t value) {
    __extension__ using Wide = unsigned __int128;
    const auto divisor = static_cast<std::uint64_t>(value);
    const int shift = 64 - std::countl_zero(divisor - 1);
    const Wide excess = (Wide{1} << shift) - divisor;
    return {value, static_cast<std::uint64_t>((excess << 64U) / divisor) + 1, shift};
  }
};

/// One pack a thread. For a cast, a pack has the element count of the wider type.
struct UnaryArgs {
  const void* in;
  void* out;
  std::int64_t count;
};
Kernel unary_kernel(std::string_view op, DType dtype);
Kernel cast_kernel(DType from, DType to);

/// One pack a thread. A null operand stands for `number`.
struct BinaryArgs {
  const void* in[2];
  void* out;
  std::int64_t count;
  /// The bytes of a Compute<T>.
  std::uint64_t number;
  /// Raised by an integer `div` that meets a zero divisor, which `number` must not be.
  Alarm alarm;
};
Kernel binary_kernel(std::string_view op, DType dtype);

/// The output as rows of `row.count` elements, one pack a thread.
struct BroadcastArgs {
  struct Dimension {
    Divisor extent;
    std::int64_t stride[2];
  };
  BinaryArgs row;
  /// Whether an operand has one element for the whole of a row.
  bool repeats[2];
  int rank;
  std::int64_t rows;
  Divisor packs_per_row;
  /// The `rank` dimensions that count rows, innermost first.
  Dimension dimensions[kMaxDimensions - 1];
};
Kernel broadcast_kernel(std::string_view op, DType dtype);

/// A copy of `rows` rows of `width` elements, one pack a thread from block `first_block` on.
struct CopyPart {
  const void* from;
  void* to;
  std::int64_t from_pitch;
  std::int64_t to_pitch;
  std::int64_t rows;
  std::int64_t width;
  Divisor packs_per_row;
  std::int64_t first_block;
};
template <int kCapacity>
struct CopyArgs {
  int count;
  CopyPart parts[kCapacity];
};
inline constexpr int kMaxCopyParts = 8;
/// Takes CopyArgs<1> if `single`, else CopyArgs<kMaxCopyParts>.
Kernel copy_kernel(DType dtype, bool single);

/// How threads share an array [outer, length, inner] to work along its middle axis. A team of
/// 2^across_bits by 2^along_bits threads takes one segment of the axis, for one tile of `inner`.
/// Packs lie along the axis if `inner` is 1, and across it otherwise.
struct AxisTiling {
  std::int64_t outer;
  std::int64_t length;
  std::int64_t inner;
  std::int64_t segment_length;
  Divisor segments;
  Divisor tiles;
  int across_bits;
  int along_bits;
};

/// Writes [outer, segments, inner].
struct ReduceArgs {
  const void* in;
  void* out;
  AxisTiling tiling;
  /// Float results are divided by it.
  double divisor;
};
enum class Reducer : std::uint8_t { kSum, kMax, kMin };
/// `from` and `to` are equal, or else a half type and float32 in either order. Null for a sum of
/// integers.
Kernel reduce_kernel(Reducer reducer, DType from, DType to, bool inner_is_one);

/// Holds the sum of any buffer of integers.
using ExactSum = __int128_t;

struct ExactSumArgs {
  const void* in;
  void* out;
  /// [outer, segments, inner], unless the axis is one segment.
  ExactSum* partials;
  AxisTiling tiling;
  /// Raised if a sum does not fit in the type.
  Alarm alarm;
};
/// Both are null for a floating-point type. The first writes `out`, or else the partials. The
/// second adds those up, with kWarpSize threads for each result.
Kernel exact_sum_kernel(DType dtype, bool inner_is_one);
Kernel exact_total_kernel(DType dtype);
inline constexpr int kWarpSize = 32;

struct SoftmaxArgs {
  /// An axis of several segments takes two launches: kMeasure, then kFinish.
  enum class Stage : std::uint8_t { kWhole, kMeasure, kFinish };
  const void* in;
  void* out;
  /// Each segment's maximum and sum: Compute<T>[outer, segments, inner, 2].
  void* partials;
  AxisTiling tiling;
  Stage stage;
};
Kernel softmax_kernel(DType dtype, bool inner_is_one);

/// Each of these two takes whole rows: its tiling has an `inner` of 1, and one segment.
struct NormArgs {
  const void* in;
  /// Each is as long as a row, or null.
  const void* scale;
  const void* shift;
  void* out;
  AxisTiling tiling;
  double eps;
  /// Whether a row's mean is taken off first.
  bool centers;
};
Kernel norm_kernel(DType dtype);

/// The product of each row with one vector.
struct RowProductArgs {
  const void* rows;
  const void* vector;
  void* out;
  AxisTiling tiling;
};
Kernel row_product_kernel(DType dtype);

/// One pack a thread.
struct FillArgs {
  void* out;
  std::int64_t count;
  /// The bytes of one element.
  std::uint64_t value;
};
Kernel fill_kernel(DType dtype);

/// Four elements a thread.
struct RandomArgs {
  void* out;
  std::int64_t count;
  std::uint64_t seed;
  double scale;
};
Kernel random_kernel(DType dtype);

/// For one block. It is the only kernel that must not be launched early.
struct DelayArgs {
  std::uint64_t nanoseconds;
};
Kernel delay_kernel();

}  // namespace launcher::kernels

// NOLINTEND(modernize-avoid-c-arrays)
