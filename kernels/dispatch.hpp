#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "kernels/arithmetic.hpp"
#include "launcher/array.hpp"

namespace launcher::kernels {

inline constexpr std::array kDTypes{DType::kFloat32,  DType::kFloat64, DType::kFloat16,
                                    DType::kBFloat16, DType::kInt32,   DType::kInt64,
                                    DType::kUInt8,    DType::kBool,    DType::kInt8,
                                    DType::kInt16,    DType::kUInt16,  DType::kUInt32};

/// Returns visit(T{}) for the element type T that `dtype` names. A `bool` is a byte here, so
/// convert() does not make one.
template <typename Visitor>
auto with_type(DType dtype, const Visitor& visit) {
  switch (dtype) {
    case DType::kFloat64:
      return visit(double{});
    case DType::kFloat16:
      return visit(Float16{});
    case DType::kBFloat16:
      return visit(BFloat16{});
    case DType::kInt32:
      return visit(std::int32_t{});
    case DType::kInt64:
      return visit(std::int64_t{});
    case DType::kUInt8:
    case DType::kBool:
      return visit(std::uint8_t{});
    case DType::kInt8:
      return visit(std::int8_t{});
    case DType::kInt16:
      return visit(std::int16_t{});
    case DType::kUInt16:
      return visit(std::uint16_t{});
    case DType::kUInt32:
      return visit(std::uint32_t{});
    case DType::kFloat32:
      break;
  }
  return visit(float{});
}

/// The same for a floating-point type. For any other it returns a null Result.
template <typename Result, typename Visitor>
Result with_float(DType dtype, const Visitor& visit) {
  return with_type(dtype, [&]<typename T>([[maybe_unused]] T element) -> Result {
    if constexpr (Integer<T>) {
      return {};
    } else {
      return visit(element);
    }
  });
}

/// Returns visit(T{}) for an unsigned T of the size of `dtype`, for code that only moves elements.
template <typename Visitor>
auto with_size(DType dtype, const Visitor& visit) {
  const std::size_t size = with_type(dtype, [](auto element) { return sizeof(element); });
  if (size == 1) return visit(std::uint8_t{});
  if (size == 2) return visit(std::uint16_t{});
  if (size == 4) return visit(std::uint32_t{});
  return visit(std::uint64_t{});
}

/// Calls visit(Op{}) for each operation of a list.
template <typename... Ops, typename Visitor>
void for_each_op(List<Ops...> /*list*/, const Visitor& visit) {
  (visit(Ops{}), ...);
}

/// Returns visit(Op{}) for the operation of a list that is called `name`.
template <typename Result, typename Ops, typename Visitor>
Result with_op(Ops list, std::string_view name, const Visitor& visit) {
  Result result{};
  for_each_op(list, [&]<typename Op>(Op op) {
    if (name == Op::kName) result = visit(op);
  });
  return result;
}

}  // namespace launcher::kernels
