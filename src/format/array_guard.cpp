// Refuses long nested lists as soon as they cannot become an array of the declared shape.
#include <utility>

#include "format/section.hpp"

namespace launcher {
namespace {

using Open = std::span<const OpenValue>;

/// The parts of an array of this shape, itself included.
std::size_t parts_of(std::span<const std::int64_t> shape) {
  std::size_t parts = 1;
  for (std::size_t i = shape.size(); i-- > 0;)
    parts = 1 + (static_cast<std::size_t>(shape[i]) * parts);
  return parts;
}

/// Whether each open list has as many parts as it would if all its items were like the first.
bool is_regular(Open open, std::span<const std::int64_t> nesting) {
  if (open.size() > nesting.size()) return false;
  for (std::size_t i = 0; i < open.size(); ++i) {
    const std::size_t each = parts_of(nesting.subspan(i + 1));
    const std::size_t last = i + 1 < open.size() ? 1 + open[i + 1].parts : each;
    if (std::cmp_greater(open[i].items, nesting[i]) ||
        open[i].parts + each != (open[i].items * each) + last) {
      return false;
    }
  }
  return true;
}

}  // namespace

void format::require_shape(const Shape& nesting, std::size_t growing, Shape declared) {
  const std::string shown = to_string(declared);
  // Lists cannot show the dimensions that follow an empty one.
  if (!nesting.empty() && nesting.back() == 0 && declared.size() > nesting.size()) {
    declared.resize(nesting.size());
  }
  bool fits = nesting.size() == declared.size();
  for (std::size_t i = 0; fits && i < nesting.size(); ++i) {
    fits = i < growing ? nesting[i] <= declared[i] : nesting[i] == declared[i];
  }
  if (fits) return;
  ops::refuse("it is declared with the shape {}, but its data {} {}", shown,
              growing == 0 ? "has" : "begins as", to_string(nesting));
}

void guard_array(Open open, const std::optional<Shape>& declared) {
  const OpenValue& array = open.front();
  if (array.parts <= format::kMaxStrayParts) return;
  if (!array.is_list || array.non_numbers != 0) {
    ops::refuse("its data has a value that is not a number, on this line or before");
  }
  const Shape nesting = array.nesting_at({}).value_or(Shape());
  if (!is_regular(open, nesting)) {
    ops::refuse("its data is ragged, on this line or before: it begins as {}", to_string(nesting));
  }
  if (!declared) return;
  // An open list is the one that `nesting` measured only while each list around it has one item.
  std::size_t growing = 0;
  while (growing < open.size() && !open[growing].is_complete &&
         (growing == 0 || open[growing - 1].items == 1)) {
    ++growing;
  }
  format::require_shape(nesting, growing, *declared);
}

}  // namespace launcher
