#pragma once

#include <cstdint>
#include <variant>

#include "launcher/array.hpp"

namespace launcher::graph {

using Number = std::variant<std::int64_t, double>;

/// Throws kInvalidDag if storing `number` as a `dtype` would do more than round it: for a fraction
/// or a number out of range as an integer, and for a finite number that would become infinite.
void require_storable(DType dtype, const Number& number);

/// For a buffer whose type nobody chose. Throws kInvalidDag if float32 would change a whole number.
void require_whole_in_float32(const Number& number);

}  // namespace launcher::graph
