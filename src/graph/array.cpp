#include "launcher/array.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <new>

#include "launcher/error.hpp"
#include "launcher/text.hpp"

namespace launcher {
namespace {

constexpr auto kDTypeNames =
    std::to_array<std::string_view>({"float32", "float64", "float16", "bfloat16", "int32", "int64",
                                     "uint8", "bool", "int8", "int16", "uint16", "uint32"});

template <typename T>
T load(const std::byte* address) {
  T value;
  std::memcpy(&value, address, sizeof(T));
  return value;
}

double from_float16(unsigned bits) {
  const int exponent = static_cast<int>((bits >> 10U) & 0x1fU);
  const unsigned fraction = bits & 0x3ffU;
  double magnitude = std::ldexp(exponent == 0 ? fraction * 2 : fraction + 1024, exponent - 25);
  if (exponent == 0x1f) {
    using Limits = std::numeric_limits<double>;
    magnitude = fraction == 0 ? Limits::infinity() : Limits::quiet_NaN();
  }
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

}  // namespace

std::string_view to_string(DType dtype) noexcept {
  return kDTypeNames[static_cast<std::size_t>(dtype)];
}

DType parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kDTypeNames, name);
  if (found == kDTypeNames.end()) {
    throw Error(ErrorCode::kInvalidDag,
                fmt::format("unknown dtype {}{}; the types are {}", quote(name),
                            suggestion(name, kDTypeNames), fmt::join(kDTypeNames, ", ")));
  }
  return static_cast<DType>(found - kDTypeNames.begin());
}

std::size_t size_of(DType dtype) noexcept {
  constexpr std::array<std::size_t, kDTypeNames.size()> kSizes{4, 8, 2, 2, 4, 8, 1, 1, 1, 2, 2, 4};
  return kSizes[static_cast<std::size_t>(dtype)];
}

std::string to_string(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string to_string(const TensorType& type) {
  return std::string(to_string(type.dtype)) + to_string(type.shape);
}

std::size_t TensorType::elements() const {
  if (shape.size() > kMaxDimensions) {
    throw Error(ErrorCode::kInvalidDag, fmt::format("a shape has {} dimensions; the limit is {}",
                                                    shape.size(), kMaxDimensions));
  }
  // An empty array's other dimensions are bounded too, since operations multiply them.
  const std::size_t limit = kMaxBufferBytes / size_of(dtype);
  std::size_t count = 1;
  bool empty = false;
  for (const std::int64_t extent : shape) {
    if (extent < 0) {
      throw Error(ErrorCode::kInvalidDag,
                  fmt::format("shape {} has a negative dimension", to_string(shape)));
    }
    empty = empty || extent == 0;
    if (extent != 0 && (__builtin_mul_overflow(count, extent, &count) || count > limit)) {
      throw Error(ErrorCode::kInvalidDag,
                  fmt::format("{} is too large: a buffer holds at most {}", to_string(*this),
                              format_bytes(kMaxBufferBytes)));
    }
  }
  return empty ? 0 : count;
}

Array::Array(TensorType type, std::shared_ptr<const void> bytes)
    : type_(std::move(type)), bytes_(std::move(bytes)) {
  if (type_.elements() != 0 && !bytes_) {
    throw Error(ErrorCode::kInvalidArgument,
                fmt::format("an array of {} was given no bytes", to_string(type_)));
  }
}

double Array::at(std::size_t index) const {
  if (index >= type_.elements()) {
    throw Error(ErrorCode::kInvalidArgument,
                fmt::format("index {} is past the end of {}", index, to_string(type_)));
  }
  const std::byte* address = bytes().data() + (index * size_of(type_.dtype));
  switch (type_.dtype) {
    case DType::kFloat32:
      return load<float>(address);
    case DType::kFloat64:
      return load<double>(address);
    case DType::kFloat16:
      return from_float16(load<std::uint16_t>(address));
    case DType::kBFloat16:
      return std::bit_cast<float>(std::uint32_t{load<std::uint16_t>(address)} << 16U);
    case DType::kInt32:
      return load<std::int32_t>(address);
    case DType::kInt64:
      return static_cast<double>(load<std::int64_t>(address));
    case DType::kInt8:
      return load<std::int8_t>(address);
    case DType::kInt16:
      return load<std::int16_t>(address);
    case DType::kUInt16:
      return load<std::uint16_t>(address);
    case DType::kUInt32:
      return load<std::uint32_t>(address);
    case DType::kUInt8:
    case DType::kBool:
      break;
  }
  return load<std::uint8_t>(address);
}

void Array::require_elements(std::size_t count) const {
  if (count == type_.elements()) return;
  throw Error(ErrorCode::kInvalidArgument,
              fmt::format("{} holds {} values, not {}", to_string(type_), type_.elements(), count));
}

void Array::require_dtype(DType dtype) const {
  if (dtype == type_.dtype) return;
  throw Error(ErrorCode::kInvalidArgument,
              fmt::format("the array holds {}, not {}", to_string(type_.dtype), to_string(dtype)));
}

std::shared_ptr<void> allocate_host(std::size_t size_bytes) {
  static constexpr std::align_val_t kAlignment{256};
  void* address = ::operator new(size_bytes, kAlignment, std::nothrow);
  if (address == nullptr) {
    throw Error(ErrorCode::kOutOfMemory, fmt::format("out of host memory: asked for {} bytes ({})",
                                                     size_bytes, format_bytes(size_bytes)));
  }
  return {address, [](void* bytes) { ::operator delete(bytes, kAlignment); }};
}

}  // namespace launcher
