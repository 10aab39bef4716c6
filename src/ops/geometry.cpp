#include "ops/geometry.hpp"

#include <algorithm>

#include "ops/call.hpp"

namespace launcher::ops {
namespace {

std::int64_t extent_from_back(const Shape& shape, std::size_t position) {
  return position < shape.size() ? shape[shape.size() - 1 - position] : 1;
}

}  // namespace

std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b) {
  Shape shape(std::max(a.size(), b.size()));
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const std::int64_t x = extent_from_back(a, i);
    const std::int64_t y = extent_from_back(b, i);
    if (x != y && x != 1 && y != 1) return std::nullopt;
    shape[shape.size() - 1 - i] = x == 1 ? y : x;
  }
  return shape;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (std::size_t d = shape.size(); d-- > 1;) strides[d - 1] = strides[d] * shape[d];
  return strides;
}

bool is_one_to_one(const Shape& shape, const Shape& strides) {
  for (std::size_t d = 0; d < shape.size(); ++d) {
    std::int64_t reach = 0;
    for (std::size_t other = 0; other < shape.size(); ++other) {
      if (other != d && strides[other] <= strides[d]) reach += strides[other] * (shape[other] - 1);
    }
    if (shape[d] > 1 && strides[d] <= reach) return false;
  }
  return true;
}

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

AxisLayout axis_layout(const Shape& shape, std::size_t axis) {
  AxisLayout layout{.length = shape[axis]};
  for (std::size_t i = 0; i < axis; ++i) layout.outer *= shape[i];
  for (std::size_t i = axis + 1; i < shape.size(); ++i) layout.inner *= shape[i];
  return layout;
}

}  // namespace launcher::ops
