// The class Pointwise, which is here because it knows the arithmetic by name.
#include <algorithm>

#include "graph/strides.hpp"
#include "kernels/dispatch.hpp"
#include "kernels/formulas.hpp"
#include "launcher/pointwise.hpp"
#include "launcher/text.hpp"
#include "ops/call.hpp"

namespace launcher {
namespace {

using ops::refuse;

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
  graph::complete_output(output_);
}

Pointwise::Term Pointwise::read(Strided input) {
  graph::broadcast(input, output_.type.shape);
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
