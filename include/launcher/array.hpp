#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

namespace launcher {

enum class DType : std::uint8_t {
  kFloat32,
  kFloat64,
  kFloat16,
  kBFloat16,
  kInt32,
  kInt64,
  kUInt8,
  kBool,
  kInt8,
  kInt16,
  kUInt16,
  kUInt32
};

/// For example "float32".
std::string_view to_string(DType dtype) noexcept;
/// Throws kInvalidDag, with the nearest name.
DType parse_dtype(std::string_view name);
std::size_t size_of(DType dtype) noexcept;
/// Every type that is not floating-point. A `bool` is one byte that holds 0 or 1.
constexpr bool is_integer(DType dtype) noexcept { return dtype >= DType::kInt32; }

template <typename T>
constexpr DType dtype_of() {
  if constexpr (std::is_same_v<T, float>) {
    return DType::kFloat32;
  } else if constexpr (std::is_same_v<T, double>) {
    return DType::kFloat64;
  } else if constexpr (std::is_same_v<T, std::int32_t>) {
    return DType::kInt32;
  } else if constexpr (std::is_same_v<T, std::int64_t>) {
    return DType::kInt64;
  } else if constexpr (std::is_same_v<T, bool>) {
    return DType::kBool;
  } else if constexpr (std::is_same_v<T, std::int8_t>) {
    return DType::kInt8;
  } else if constexpr (std::is_same_v<T, std::int16_t>) {
    return DType::kInt16;
  } else if constexpr (std::is_same_v<T, std::uint16_t>) {
    return DType::kUInt16;
  } else if constexpr (std::is_same_v<T, std::uint32_t>) {
    return DType::kUInt32;
  } else {
    static_assert(std::is_same_v<T, std::uint8_t>, "no DType matches this type");
    return DType::kUInt8;
  }
}

using Shape = std::vector<std::int64_t>;

inline constexpr std::size_t kMaxDimensions = 8;
inline constexpr std::size_t kMaxBufferBytes = std::size_t{1} << 44U;

/// For example "[32, 256]".
std::string to_string(const Shape& shape);

/// The layout of a dense, row-major array. No dimensions means one element.
struct TensorType {
  Shape shape;
  DType dtype = DType::kFloat32;

  /// Throws kInvalidDag on a negative dimension, or past kMaxDimensions or kMaxBufferBytes.
  [[nodiscard]] std::size_t elements() const;
  /// Throws as elements() does.
  [[nodiscard]] std::size_t size_bytes() const { return elements() * size_of(dtype); }

  bool operator==(const TensorType&) const = default;
};

/// For example "float32[32, 256]".
std::string to_string(const TensorType& type);

/// An immutable array in host memory. Copies share the bytes.
class Array {
 public:
  /// `bytes` points to type.size_bytes() bytes, which must never change afterwards.
  Array(TensorType type, std::shared_ptr<const void> bytes);

  /// Throws kInvalidArgument if `shape` does not hold exactly that many values.
  template <typename T>
  Array(Shape shape, std::vector<T> values) : type_{std::move(shape), dtype_of<T>()} {
    require_elements(values.size());
    if constexpr (std::is_same_v<T, bool>) {
      bytes_ = Array(type_.shape, std::vector<std::uint8_t>(values.begin(), values.end())).bytes_;
    } else {
      const auto owner = std::make_shared<const std::vector<T>>(std::move(values));
      bytes_ = std::shared_ptr<const void>(owner, owner->data());
    }
  }

  [[nodiscard]] const TensorType& type() const noexcept { return type_; }
  [[nodiscard]] const std::shared_ptr<const void>& storage() const noexcept { return bytes_; }
  [[nodiscard]] std::span<const std::byte> bytes() const {
    return {static_cast<const std::byte*>(bytes_.get()), type_.size_bytes()};
  }

  /// Throws kInvalidArgument if T is not the element type.
  template <typename T>
  [[nodiscard]] std::span<const T> values() const {
    require_dtype(dtype_of<T>());
    return {static_cast<const T*>(bytes_.get()), type_.elements()};
  }

  /// The element at a row-major index, whatever the type. Throws kInvalidArgument past the end.
  [[nodiscard]] double at(std::size_t index) const;

 private:
  void require_elements(std::size_t count) const;
  void require_dtype(DType dtype) const;

  TensorType type_;
  std::shared_ptr<const void> bytes_;
};

/// Uninitialised host memory, aligned for any type, to fill and then give to an Array.
/// Throws kOutOfMemory.
std::shared_ptr<void> allocate_host(std::size_t size_bytes);

}  // namespace launcher
