// The class Pointwise, which is here because it knows the arithmetic by name.
#include <algorithm>

#include "kernels/dispatch.hpp"
#include "kernels/formulas.hpp"
#include "launcher/pointwise.hpp"
#include "launcher/text.hpp"
#include "ops/call.hpp"
#include "ops/geometry.hpp"

namespace launcher {
namespace {

using ops::refuse;

// Leaves the strides explicit, and the offsets of all elements far from overflowing.
void complete(Strided& array) {
  const Shape& shape = array.type.shape;
  const bool empty = array.type.elements() == 0;
  if (array.strides.empty())
    array.strides = empty ? Shape(shape.size()) : ops::dense_strides(shape);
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

void check_operation(const std::string& op, DType dtype, std::size_t argument_count) {
  std::vector<std::string_view> names{"cast"};
  int arity = op == "cast" ? 1 : 0;
  bool takes_integers = true;
  kernels::for_each_op(kernels::FormulaOps{}, [&]<typename Op>(Op) {
    names.emplace_back(Op::kName);
    if (op != names.back()) return;
    arity = kernels::kArity<Op, float>;
    takes_integers = kernels::kArity<Op, int> != 0;
  });
  if (arity == 0) refuse("a formula has no operation {}{}", quote(op), suggestion(op, names));
  if (std::cmp_not_equal(argument_count, arity)) {
    refuse("{} takes {} argument{}, not {}", op, arity, arity == 1 ? "" : "s", argument_count);
  }
  if (!takes_integers) ops::require_float(op, {{}, dtype});
}

}  // namespace

Pointwise::Pointwise(Strided output) : output_(std::move(output)) {
  complete(output_);
  if (output_.type.elements() != 0 && !ops::is_one_to_one(output_.type.shape, output_.strides)) {
    refuse("an output of {} with the strides {} may overlap itself", to_string(output_.type),
           to_string(output_.strides));
  }
}

Pointwise::Term Pointwise::read(Strided input) {
  complete(input);
  const Shape& shape = output_.type.shape;
  if (ops::broadcast_shapes(input.type.shape, shape) != shape) {
    refuse("cannot broadcast {} to {}", to_string(input.type.shape), to_string(shape));
  }
  input.strides.insert(input.strides.begin(), shape.size() - input.strides.size(), 0);
  input.type.shape = shape;
  terms_.emplace_back(std::move(input));
  return static_cast<Term>(terms_.size() - 1);
}

Pointwise::Term Pointwise::apply(std::string op, DType dtype, std::vector<Argument> arguments) {
  check_operation(op, dtype, arguments.size());
  for (const Argument& argument : arguments) {
    if (const auto* term = std::get_if<Term>(&argument.value)) {
      const auto index = static_cast<std::size_t>(*term);
      if (index >= terms_.size()) refuse("term #{} is not of this formula", index);
    } else if (const auto* whole = std::get_if<std::int64_t>(&argument.value)) {
      ops::require_operand(dtype, *whole);
    } else {
      ops::require_operand(dtype, std::get<double>(argument.value));
    }
  }
  terms_.emplace_back(Applied{std::move(op), dtype, std::move(arguments)});
  return static_cast<Term>(terms_.size() - 1);
}

}  // namespace launcher
