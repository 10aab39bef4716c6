#pragma once

// Work that is done one point at a time, by the same code on both devices: a thread of a kernel, or
// a turn of a loop, calls at() for each point below `count`.
//
// NOLINTBEGIN(modernize-avoid-c-arrays): std::array is not for device code.

#include <cstring>

#include "kernels/dispatch.hpp"
#include "kernels/formulas.hpp"
#include "kernels/kernels.hpp"

namespace launcher::kernels {

struct PointArgs {
  static constexpr int kOperands = 3;

  struct Operand {
    /// Null for `number`, which is the bytes of one value.
    const void* address;
    std::uint64_t number;
    DType dtype;
    /// In elements, for each of `extents`. They may be negative.
    std::int64_t strides[kMaxDimensions];
  };

  Operand in[kOperands];
  void* out;
  std::int64_t count;
  /// The points as a shape, innermost first.
  int rank;
  std::int64_t extents[kMaxDimensions];
  /// For work along an axis of an array [outer, length, inner], of which the points are
  /// [outer, picks, inner].
  std::int64_t length;
  std::int64_t picks;
  std::int64_t inner;
  /// Each kind of work says what this is.
  std::int64_t option;
  Alarm alarm;
};

/// Where each operand's element for a point is.
struct Offsets {
  LAUNCHER_PORTABLE Offsets(const PointArgs& args, std::int64_t point) {
    for (int d = 0; d < args.rank; ++d) {
      const std::int64_t rest = d + 1 == args.rank ? 0 : point / args.extents[d];
      const std::int64_t index = point - rest * args.extents[d];
      for (int k = 0; k < PointArgs::kOperands; ++k) of[k] += index * args.in[k].strides[d];
      point = rest;
    }
  }

  std::int64_t of[PointArgs::kOperands] = {};
};

/// A number operand is kept as a `Value`.
template <typename T, typename Value = T>
LAUNCHER_PORTABLE Value element(const PointArgs::Operand& operand, std::int64_t offset) {
  if (operand.address != nullptr) {
    return convert<Value>(static_cast<const T*>(operand.address)[offset]);
  }
  Value value;
  memcpy(&value, &operand.number, sizeof(Value));
  return value;
}

/// Whether an element of any type is not zero.
LAUNCHER_PORTABLE bool is_true(const PointArgs::Operand& operand, std::int64_t offset) {
  switch (operand.dtype) {
    case DType::kFloat32:
      return element<float>(operand, offset) != 0;
    case DType::kFloat64:
      return element<double>(operand, offset) != 0;
    case DType::kFloat16:
    case DType::kBFloat16:
      return (element<std::uint16_t>(operand, offset) & 0x7FFFU) != 0;
    case DType::kInt16:
    case DType::kUInt16:
      return element<std::uint16_t>(operand, offset) != 0;
    case DType::kInt32:
    case DType::kUInt32:
      return element<std::uint32_t>(operand, offset) != 0;
    case DType::kInt64:
      return element<std::int64_t>(operand, offset) != 0;
    default:
      return element<std::uint8_t>(operand, offset) != 0;
  }
}

LAUNCHER_PORTABLE std::int64_t integer_at(const PointArgs::Operand& operand, std::int64_t offset) {
  switch (operand.dtype) {
    case DType::kInt8:
      return element<std::int8_t>(operand, offset);  // NOLINT(bugprone-signed-char-misuse)
    case DType::kInt16:
      return element<std::int16_t>(operand, offset);
    case DType::kUInt16:
      return element<std::uint16_t>(operand, offset);
    case DType::kInt32:
      return element<std::int32_t>(operand, offset);
    case DType::kUInt32:
      return element<std::uint32_t>(operand, offset);
    case DType::kInt64:
      return element<std::int64_t>(operand, offset);
    default:
      return element<std::uint8_t>(operand, offset);
  }
}

/// The place along the axis that entry `pick` of in[1] names. One out of range raises the alarm,
/// and gives -1.
LAUNCHER_PORTABLE std::int64_t place_of(const PointArgs& args, std::int64_t pick) {
  const std::int64_t index = integer_at(args.in[1], pick);
  if (index >= -args.length && index < args.length) return index < 0 ? index + args.length : index;
  raise_alarm(args.alarm);
  return -1;
}

/// A point of [outer, picks, inner].
struct AxisPoint {
  LAUNCHER_PORTABLE AxisPoint(const PointArgs& args, std::int64_t point)
      : outer(point / args.inner / args.picks),
        pick(point / args.inner % args.picks),
        column(point % args.inner) {}

  /// Its offset at `place` in an array [outer, length, inner].
  [[nodiscard]] LAUNCHER_PORTABLE std::int64_t at(std::int64_t place, std::int64_t length,
                                                  std::int64_t inner) const {
    return (outer * length + place) * inner + column;
  }

  std::int64_t outer;
  std::int64_t pick;
  std::int64_t column;
};

template <typename From, typename To = From>
struct CopyPoint {
  static LAUNCHER_PORTABLE void at(const PointArgs& args, std::int64_t point) {
    static_cast<To*>(args.out)[point] = element<From, To>(args.in[0], Offsets(args, point).of[0]);
  }
};

/// How two values stand. The option of a comparison has a bit for each that makes it true.
enum Order : std::uint8_t { kBelow = 1, kLevel = 2, kAbove = 4, kUnordered = 8 };

template <typename T>
struct ComparePoint {
  static LAUNCHER_PORTABLE void at(const PointArgs& args, std::int64_t point) {
    const Offsets offsets(args, point);
    const auto a = element<T, Compute<T>>(args.in[0], offsets.of[0]);
    const auto b = element<T, Compute<T>>(args.in[1], offsets.of[1]);
    Order order = a == b ? kLevel : kUnordered;
    if (a < b) order = kBelow;
    if (a > b) order = kAbove;
    static_cast<std::uint8_t*>(args.out)[point] = (args.option & order) != 0 ? 1 : 0;
  }
};

/// Bit n of the option is the result if n of its two operands are true.
struct LogicPoint {
  static LAUNCHER_PORTABLE void at(const PointArgs& args, std::int64_t point) {
    const Offsets offsets(args, point);
    const int count = static_cast<int>(is_true(args.in[0], offsets.of[0])) +
                      static_cast<int>(is_true(args.in[1], offsets.of[1]));
    static_cast<std::uint8_t*>(args.out)[point] = (args.option >> count) & 1;
  }
};

template <typename T>
struct WherePoint {
  static LAUNCHER_PORTABLE void at(const PointArgs& args, std::int64_t point) {
    const Offsets offsets(args, point);
    static_cast<T*>(args.out)[point] = is_true(args.in[0], offsets.of[0])
                                           ? element<T>(args.in[1], offsets.of[1])
                                           : element<T>(args.in[2], offsets.of[2]);
  }
};

/// A negative power of an integer raises the alarm.
template <typename T>
struct PowPoint {
  static LAUNCHER_PORTABLE void at(const PointArgs& args, std::int64_t point) {
    const Offsets offsets(args, point);
    auto base = element<T, Compute<T>>(args.in[0], offsets.of[0]);
    const auto exponent = element<T, Compute<T>>(args.in[1], offsets.of[1]);
    if constexpr (Integer<T>) {
      std::int64_t rest = exponent;  // NOLINT(bugprone-signed-char-misuse)
      if (rest < 0) raise_alarm(args.alarm);
      T power = 1;
      for (; rest > 0; rest /= 2, base = Mul::apply(base, base)) {
        if (rest % 2 != 0) power = Mul::apply(power, base);
      }
      static_cast<T*>(args.out)[point] = power;
    } else {
      static_cast<T*>(args.out)[point] = convert<T>(Pow::apply(base, exponent));
    }
  }
};

template <typename T>
struct TakePoint {
  static LAUNCHER_PORTABLE void at(const PointArgs& args, std::int64_t point) {
    const AxisPoint from(args, point);
    const std::int64_t place = place_of(args, from.pick);
    static_cast<T*>(args.out)[point] =
        place < 0 ? T{0} : element<T>(args.in[0], from.at(place, args.length, args.inner));
  }
};

/// A point for each index. With the option 0 it clears the word of `out` that the index names, and
/// with 1 it leaves there the last pick that names it.
struct ClaimPoint {
  static LAUNCHER_PORTABLE void at(const PointArgs& args, std::int64_t point) {
    const std::int64_t place = place_of(args, point);
    if (place < 0) return;
    long long* last = static_cast<long long*>(args.out) + place;
    if (args.option == 0) {
      *last = 0;
      return;
    }
#ifdef __CUDA_ARCH__
    atomicMax(last, static_cast<long long>(point));
#else
    *last = point;
#endif
  }
};

/// Writes the values in[0]. in[2] is what ClaimPoint left, unless there is only one index.
template <typename T>
struct PutPoint {
  static LAUNCHER_PORTABLE void at(const PointArgs& args, std::int64_t point) {
    const AxisPoint to(args, point);
    const std::int64_t place = place_of(args, to.pick);
    if (place < 0 || element<long long>(args.in[2], place) != to.pick) return;
    static_cast<T*>(args.out)[to.at(place, args.length, args.inner)] =
        element<T>(args.in[0], Offsets(args, point).of[0]);
  }
};

/// One round of a contest for the greatest element along an axis, or the least. Each point takes
/// every picks-th of the `option` candidates, and writes the winner's place. The candidates are
/// in[1], from the round before, or else all places. NaN wins, and of equals the first.
template <typename T, bool kGreatest>
struct ContestPoint {
  static LAUNCHER_PORTABLE void at(const PointArgs& args, std::int64_t point) {
    const AxisPoint heat(args, point);
    const auto* earlier = static_cast<const std::int64_t*>(args.in[1].address);
    const auto* values = static_cast<const T*>(args.in[0].address);
    std::int64_t winner = -1;
    Compute<T> best = 0;
    for (std::int64_t i = heat.pick; i < args.option; i += args.picks) {
      const std::int64_t place =
          earlier != nullptr ? earlier[heat.at(i, args.option, args.inner)] : i;
      const auto value = convert<Compute<T>>(values[heat.at(place, args.length, args.inner)]);
      const bool ties = value == best || (is_nan(value) && is_nan(best));
      const bool beats = is_nan(value) || (kGreatest ? value > best : value < best);
      if (winner < 0 || (ties ? place < winner : beats)) {
        winner = place;
        best = value;
      }
    }
    static_cast<std::int64_t*>(args.out)[point] = winner;
  }
};

enum class PointWork : std::uint8_t {
  kCopy,
  kWiden,  ///< A copy of bytes as int64.
  kCompare,
  kLogic,
  kWhere,
  kPow,
  kTake,
  kClaim,
  kPut,
  kGreatest,
  kLeast
};

/// Returns visit(Point{}) for the struct that does `work` on elements of `dtype`.
template <typename Visitor>
auto with_point(PointWork work, DType dtype, const Visitor& visit) {
  switch (work) {
    case PointWork::kWiden:
      return visit(CopyPoint<std::uint8_t, std::int64_t>{});
    case PointWork::kCompare:
      return with_type(dtype, [&]<typename T>(T) { return visit(ComparePoint<T>{}); });
    case PointWork::kLogic:
      return visit(LogicPoint{});
    case PointWork::kWhere:
      return with_size(dtype, [&]<typename T>(T) { return visit(WherePoint<T>{}); });
    case PointWork::kPow:
      return with_type(dtype, [&]<typename T>(T) { return visit(PowPoint<T>{}); });
    case PointWork::kTake:
      return with_size(dtype, [&]<typename T>(T) { return visit(TakePoint<T>{}); });
    case PointWork::kClaim:
      return visit(ClaimPoint{});
    case PointWork::kPut:
      return with_size(dtype, [&]<typename T>(T) { return visit(PutPoint<T>{}); });
    case PointWork::kGreatest:
      return with_type(dtype, [&]<typename T>(T) { return visit(ContestPoint<T, true>{}); });
    case PointWork::kLeast:
      return with_type(dtype, [&]<typename T>(T) { return visit(ContestPoint<T, false>{}); });
    case PointWork::kCopy:
      break;
  }
  return with_size(dtype, [&]<typename T>(T) { return visit(CopyPoint<T>{}); });
}

/// One point a thread.
Kernel point_kernel(PointWork work, DType dtype);

}  // namespace launcher::kernels

// NOLINTEND(modernize-avoid-c-arrays)
