// Tensors taken apart into a storage and a layout, and found among an operator's arguments.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>

#include <cstdint>
#include <span>
#include <vector>

namespace launcher::pytorch {

using Stack = std::vector<c10::IValue>;
using Values = std::span<c10::IValue>;
using Tensors = std::vector<at::Tensor>;

/// How a tensor reads its storage. Offset and strides are in elements.
struct Layout {
  static Layout of(const at::Tensor& tensor) {
    return {tensor.scalar_type(),
            tensor.storage_offset(),
            c10::DimVector(tensor.sizes()),
            c10::DimVector(tensor.strides()),
            tensor.is_conj(),
            tensor.is_neg()};
  }

  [[nodiscard]] std::int64_t element_bytes() const {
    return static_cast<std::int64_t>(c10::elementSize(dtype));
  }
  [[nodiscard]] std::int64_t count() const { return c10::multiply_integers(sizes); }
  /// The bytes of the storage that it lies within: the first, and one past the last.
  [[nodiscard]] std::pair<std::int64_t, std::int64_t> extent() const {
    std::int64_t reach = 1;
    for (std::size_t i = 0; i < sizes.size(); ++i) reach += (sizes[i] - 1) * strides[i];
    return {offset * element_bytes(), (offset + (count() == 0 ? 0 : reach)) * element_bytes()};
  }
  /// Whether its values are its bytes, in order and with no gaps.
  [[nodiscard]] bool is_row_major() const {
    std::int64_t stride = 1;
    for (std::size_t d = sizes.size(); d-- > 0; stride *= sizes[d]) {
      if (sizes[d] != 1 && strides[d] != stride) return false;
    }
    return !is_conjugated && !is_negated;
  }
  [[nodiscard]] bool describes(const at::Tensor& tensor) const {
    return tensor.scalar_type() == dtype && tensor.storage_offset() == offset &&
           tensor.sizes() == at::IntArrayRef(sizes) &&
           tensor.strides() == at::IntArrayRef(strides) && tensor.is_conj() == is_conjugated &&
           tensor.is_neg() == is_negated;
  }
  bool operator==(const Layout&) const = default;

  at::ScalarType dtype = at::kFloat;
  std::int64_t offset = 0;
  c10::DimVector sizes;
  c10::DimVector strides;
  /// The values are those in memory, conjugated or negated.
  bool is_conjugated = false;
  bool is_negated = false;
};

/// A tensor with no history.
inline at::Tensor make_tensor(c10::Storage storage, const Layout& layout) {
  const c10::DispatchKeySet keys(storage.device_type() == c10::kCPU ? c10::DispatchKey::CPU
                                                                    : c10::DispatchKey::CUDA);
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), keys, c10::scalarTypeToTypeMeta(layout.dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(layout.sizes, layout.strides, layout.offset);
  if (layout.is_conjugated) tensor._set_conj(true);
  if (layout.is_negated) tensor._set_neg(true);
  return tensor;
}

inline const c10::StorageImpl* storage_of(const at::Tensor& tensor) {
  return tensor.storage().unsafeGetStorageImpl();
}

inline std::uint32_t version_of(const at::Tensor& tensor) {
  return tensor.is_inference() ? 0 : static_cast<std::uint32_t>(tensor._version());
}

/// Where a tensor is among some values. `item` is its place in a list, or -1.
struct Position {
  std::int32_t value = 0;
  std::int32_t item = -1;
};

inline bool may_hold_tensors(const c10::IValue& value) {
  if (!value.isList()) return false;
  const c10::ArrayRef<c10::IValue> items = value.toListRef();
  return !items.empty() && (items.front().isTensor() || items.front().isNone());
}

/// Calls `visit(tensor, position)` for each defined tensor.
template <typename Visit>
void for_each_tensor(std::span<const c10::IValue> values, const Visit& visit) {
  for (std::int32_t i = 0; std::cmp_less(i, values.size()); ++i) {
    const c10::IValue& value = values[i];
    if (value.isTensor()) {
      if (value.toTensor().defined()) visit(value.toTensor(), Position{i});
    } else if (may_hold_tensors(value)) {
      const c10::ArrayRef<c10::IValue> items = value.toListRef();
      for (std::int32_t j = 0; std::cmp_less(j, items.size()); ++j) {
        if (items[j].isTensor() && items[j].toTensor().defined()) {
          visit(items[j].toTensor(), Position{i, j});
        }
      }
    }
  }
}

inline const at::Tensor& tensor_at(std::span<const c10::IValue> values, Position position) {
  const c10::IValue& value = values[position.value];
  return position.item < 0 ? value.toTensor() : value.toListRef()[position.item].toTensor();
}

/// A list among the values must be theirs alone: see own_lists().
inline void put(Values values, Position position, at::Tensor tensor) {
  if (position.item < 0) {
    values[position.value] = std::move(tensor);
  } else {
    values[position.value].toList().set(position.item, std::move(tensor));
  }
}

/// Replaces each list of tensors with a copy, since copies of a value share its list.
inline void own_lists(Values values) {
  for (c10::IValue& value : values) {
    if (may_hold_tensors(value)) value = value.toList().copy();
  }
}

inline Values top_of(Stack& stack, std::size_t count) { return Values(stack).last(count); }

}  // namespace launcher::pytorch
