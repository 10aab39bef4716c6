// From the elements in a file to an array of the type that is wanted.
#include <algorithm>
#include <cmath>

#include "format/array_source.hpp"
#include "kernels/dispatch.hpp"
#include "ops/call.hpp"

namespace launcher::format {
namespace {

using kernels::convert;
using kernels::with_type;

// It holds every value of every type.
using Exact = long double;

void swap_bytes(const TensorType& type, void* elements) {
  const std::size_t size = size_of(type.dtype);
  auto* const end = static_cast<std::byte*>(elements) + type.size_bytes();
  for (auto* at = static_cast<std::byte*>(elements); at != end; at += size) {
    std::reverse(at, at + size);
  }
}

template <typename T>
void from_column_major(const TensorType& type, const T* from, T* to) {
  const Shape& shape = type.shape;
  Shape strides(shape.size(), 1);
  for (std::size_t d = 1; d < shape.size(); ++d) strides[d] = strides[d - 1] * shape[d - 1];
  Shape index(shape.size(), 0);
  std::int64_t offset = 0;
  for (T* const end = to + type.elements(); to != end; ++to) {
    *to = from[offset];
    for (std::size_t d = shape.size(); d-- > 0;) {
      offset += strides[d];
      if (++index[d] < shape[d]) break;
      offset -= strides[d] * shape[d];
      index[d] = 0;
    }
  }
}

template <typename T>
Exact exact_at(const void* elements, std::size_t index) {
  return convert<kernels::Compute<T>>(static_cast<const T*>(elements)[index]);
}

// Returns the position of the first value that changes, or `count`.
template <typename To>
std::size_t convert_exactly(const Array& array, To* to, bool is_bool) {
  const auto read =
      with_type(array.type().dtype, []<typename From>(From) { return &exact_at<From>; });
  const std::size_t count = array.type().elements();
  for (std::size_t i = 0; i < count; ++i) {
    const Exact value = read(array.storage().get(), i);
    if constexpr (kernels::Integer<To>) {
      const Exact highest = is_bool ? 1 : kernels::kHighest<To>;
      if (std::isnan(value) || value < kernels::kLowest<To> || value > highest) return i;
      to[i] = static_cast<To>(value);
    } else {
      to[i] = convert<To>(static_cast<double>(value));
    }
    if (exact_at<To>(to, i) != value) return i;
  }
  return count;
}

void round_floats(const Array& array, DType dtype, void* to) {
  with_type(array.type().dtype, [&]<typename From>(From) {
    with_type(dtype, [&]<typename To>(To) {
      if constexpr (!kernels::Integer<From> && !kernels::Integer<To>) {
        const auto* from = static_cast<const From*>(array.storage().get());
        std::transform(from, from + array.type().elements(), static_cast<To*>(to),
                       convert<To, From>);
      }
    });
  });
}

}  // namespace

Array read_elements(ArrayFiles::Source& source, std::size_t key, const StoredArray& stored) {
  const TensorType& type = stored.type;
  const std::shared_ptr<void> bytes = allocate_host(type.size_bytes());
  source.read(key, {static_cast<std::byte*>(bytes.get()), type.size_bytes()});
  if (stored.big_endian) swap_bytes(type, bytes.get());
  if (type.dtype == DType::kBool) {
    for (auto& flag : std::span(static_cast<std::uint8_t*>(bytes.get()), type.elements())) {
      flag = flag != 0 ? 1 : 0;
    }
  }
  Array array(type, bytes);
  if (stored.is_uint64 &&
      std::ranges::any_of(array.values<std::int64_t>(), [](auto value) { return value < 0; })) {
    ops::refuse("it holds a uint64 of 2^63 or more, which no type here can");
  }
  if (!stored.fortran_order || type.shape.size() < 2) return array;

  const std::shared_ptr<void> reordered = allocate_host(type.size_bytes());
  kernels::with_size(type.dtype, [&]<typename T>(T) {
    from_column_major(type, static_cast<const T*>(bytes.get()), static_cast<T*>(reordered.get()));
  });
  return {type, reordered};
}

Array convert_array(const Array& array, DType dtype) {
  const DType from = array.type().dtype;
  const TensorType type{array.type().shape, dtype};
  if (from == dtype || (from == DType::kBool && size_of(dtype) == 1))
    return {type, array.storage()};
  const std::shared_ptr<void> bytes = allocate_host(type.size_bytes());
  if (!is_integer(from) && !is_integer(dtype)) {
    round_floats(array, dtype, bytes.get());
    return {type, bytes};
  }
  const std::size_t changed = with_type(dtype, [&]<typename To>(To) {
    return convert_exactly(array, static_cast<To*>(bytes.get()), dtype == DType::kBool);
  });
  if (changed == type.elements()) return {type, bytes};
  ops::refuse(
      R"(it is {}, and {} cannot hold its element {}, which is {}; read it as it is, and use "cast")",
      to_string(from), to_string(dtype), changed,
      from == DType::kInt64 ? fmt::format("{}", array.values<std::int64_t>()[changed])
                            : fmt::format("{}", array.at(changed)));
}

}  // namespace launcher::format
