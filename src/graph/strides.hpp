#pragma once

#include <optional>

#include "launcher/pointwise.hpp"

namespace launcher::graph {

/// The extent that is `position` places before the last, or 1 if the shape has none there.
std::int64_t extent_from_back(const Shape& shape, std::size_t position);
/// The shape that NumPy's broadcasting gives, if any.
std::optional<Shape> broadcast_shapes(const Shape& a, const Shape& b);

/// The strides of a dense, row-major array that is not empty, in elements.
Shape dense_strides(const Shape& shape);
/// Whether each stride steps over all that the smaller ones reach, so that no two elements meet.
bool is_one_to_one(const Shape& shape, const Shape& strides);

// Each of these throws kInvalidDag.

/// Leaves the strides explicit, and the offsets of all elements far from overflowing.
void complete(Strided& array);
/// The same, and refuses an array that may overlap itself.
void complete_output(Strided& array);
/// The same as complete(), and repeats the array to fill `shape` as NumPy would.
void broadcast(Strided& array, const Shape& shape);

}  // namespace launcher::graph
