#include "ops/geometry.hpp"

#include <algorithm>

#include "ops/call.hpp"

namespace launcher::ops {

using graph::extent_from_back;

BinaryLayout binary_layout(const OpCall::Input& a, const OpCall::Input& b, const TensorType& out) {
  BinaryLayout layout{.dtype = out.dtype};
  std::array<Shape, 2> shapes;
  for (std::size_t side = 0; side < 2; ++side) {
    const OpCall::Input& input = side == 0 ? a : b;
    if (const auto* type = std::get_if<TensorType>(&input)) {
      shapes[side] = type->shape;
    } else {
      layout.number_side = side;
      layout.number = bytes_of(compute_dtype(out.dtype), number_of(input));
    }
  }

  std::vector<BinaryLayout::Dimension> merged;
  std::array<std::int64_t, 2> pitch{1, 1};
  for (std::size_t i = 0; i < out.shape.size(); ++i) {
    BinaryLayout::Dimension next{extent_from_back(out.shape, i), {}};
    if (next.extent == 1) continue;
    bool continues = !merged.empty();
    for (std::size_t side = 0; side < 2; ++side) {
      const std::int64_t own = extent_from_back(shapes[side], i);
      next.stride[side] = own == 1 ? 0 : pitch[side];
      pitch[side] *= own;
      continues =
          continues && next.stride[side] == merged.back().stride[side] * merged.back().extent;
    }
    if (continues) {
      merged.back().extent *= next.extent;
    } else {
      merged.push_back(next);
    }
  }
  if (merged.empty()) return layout;

  layout.row = merged.front();
  layout.outer.assign(merged.begin() + 1, merged.end());
  for (const BinaryLayout::Dimension& dimension : layout.outer) layout.rows *= dimension.extent;
  return layout;
}

std::array<std::int64_t, 2> BinaryLayout::offsets_of(std::int64_t index) const {
  std::array<std::int64_t, 2> offsets{};
  for (const Dimension& dimension : outer) {
    offsets[0] += index % dimension.extent * dimension.stride[0];
    offsets[1] += index % dimension.extent * dimension.stride[1];
    index /= dimension.extent;
  }
  return offsets;
}

std::int64_t MatmulLayout::products() const {
  std::int64_t count = 1;
  for (const Dimension& dimension : batch) count *= dimension.extent;
  return count;
}

std::array<std::int64_t, 2> MatmulLayout::offsets(std::int64_t product) const {
  std::array<std::int64_t, 2> result{};
  for (const auto& [extent, a_stride, b_stride] : batch) {
    result[0] += product % extent * a_stride;
    result[1] += product % extent * b_stride;
    product /= extent;
  }
  return result;
}

AxisLayout axis_layout(const Shape& shape, std::size_t axis) {
  AxisLayout layout{.length = shape[axis]};
  for (std::size_t i = 0; i < axis; ++i) layout.outer *= shape[i];
  for (std::size_t i = axis + 1; i < shape.size(); ++i) layout.inner *= shape[i];
  return layout;
}

}  // namespace launcher::ops
