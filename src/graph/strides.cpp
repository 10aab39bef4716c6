#include "graph/strides.hpp"

#include <algorithm>

#include "graph/refuse.hpp"

namespace launcher::graph {

std::int64_t extent_from_back(const Shape& shape, std::size_t position) {
  return position < shape.size() ? shape[shape.size() - 1 - position] : 1;
}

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

void complete(Strided& array) {
  const Shape& shape = array.type.shape;
  const bool empty = array.type.elements() == 0;
  if (array.strides.empty()) array.strides = empty ? Shape(shape.size()) : dense_strides(shape);
  if (array.strides.size() != shape.size()) {
    refuse("{} cannot have the strides {}", to_string(array.type), to_string(array.strides));
  }
  const auto in_range = [](std::int64_t step, std::int64_t count) {
    return step >= 0 && step <= static_cast<std::int64_t>(kMaxBufferBytes) / count;
  };
  bool fits = in_range(array.offset, 1);
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (empty || shape[d] == 1) array.strides[d] = 0;
    fits = fits && (empty || in_range(array.strides[d], shape[d]));
  }
  if (!fits) {
    refuse("the offset {} or one of the strides {} is negative or too large", array.offset,
           to_string(array.strides));
  }
}

void complete_output(Strided& array) {
  complete(array);
  if (array.type.elements() != 0 && !is_one_to_one(array.type.shape, array.strides)) {
    refuse("an output of {} with the strides {} may overlap itself", to_string(array.type),
           to_string(array.strides));
  }
}

void broadcast(Strided& array, const Shape& shape) {
  complete(array);
  if (broadcast_shapes(array.type.shape, shape) != shape) {
    refuse("cannot broadcast {} to {}", to_string(array.type.shape), to_string(shape));
  }
  array.strides.insert(array.strides.begin(), shape.size() - array.strides.size(), 0);
  array.type.shape = shape;
}

}  // namespace launcher::graph
