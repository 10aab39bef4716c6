// The pointwise operations that go point by point: comparisons, logic, `where` and `pow`.
#include <algorithm>

#include "ops/builtins.hpp"
#include "ops/geometry.hpp"
#include "ops/points.hpp"

namespace launcher::ops {
namespace {

using kernels::PointWork;
using Argument = Pointwise::Argument;

// The shape of all the call's buffers together.
OpSignature broadcast_to(std::string_view name, const OpCall& call, DType dtype) {
  std::optional<Shape> shape;
  std::size_t bytes_read = 0;
  for (const OpCall::Input& input : call.inputs) {
    const auto* type = std::get_if<TensorType>(&input);
    if (type == nullptr) continue;
    const Shape so_far = shape.value_or(type->shape);
    shape = broadcast_shapes(so_far, type->shape);
    if (!shape) {
      refuse("{} cannot broadcast {} with {}", name, to_string(so_far), to_string(type->shape));
    }
    bytes_read += type->size_bytes();
  }
  if (!shape) refuse("{} needs a buffer, but its inputs are numbers", name);
  return memory_bound({std::move(*shape), dtype}, bytes_read);
}

// The one type of the last two inputs. Nothing if both are numbers.
std::optional<DType> common_dtype(std::string_view name, const OpCall& call) {
  const auto pair = std::span(call.inputs).last(2);
  const auto* a = std::get_if<TensorType>(&pair.front());
  const auto* b = std::get_if<TensorType>(&pair.back());
  if (a == nullptr && b == nullptr) return std::nullopt;
  if (a != nullptr && b != nullptr) require_same_dtype(name, *a, *b);
  const DType dtype = (a != nullptr ? a : b)->dtype;
  if (a == nullptr || b == nullptr) require_operand(dtype, number_of(pair[a == nullptr ? 0 : 1]));
  return dtype;
}

DType binary_dtype(std::string_view name, const OpCall& call) {
  require_inputs(name, call, 2, 2, "2 inputs");
  return common_dtype(name, call).value_or(DType::kFloat32);
}

Stages binary_stages(PointWork work, const OpCall& call, std::int64_t option = 0) {
  const DType dtype = binary_dtype({}, call);
  Stage stage(work, dtype, call.outputs[0].shape);
  for (const std::size_t k : {0, 1}) stage.read_input(k, call, k, compute_dtype(dtype));
  stage.args.option = option;
  stage.may_raise_alarm = work == PointWork::kPow && is_integer(dtype);
  return {{std::move(stage)}};
}

// A number is compared as the buffer would hold it.
OpCall with_rounded_number(OpCall call) {
  const DType dtype = binary_dtype({}, call);
  if (dtype != DType::kFloat16 && dtype != DType::kBFloat16) return call;
  for (OpCall::Input& input : call.inputs) {
    if (std::holds_alternative<TensorType>(input)) continue;
    input = Array(TensorType{{}, dtype},
                  std::make_shared<std::uint64_t>(bytes_of(dtype, number_of(input))))
                .at(0);
  }
  return call;
}

// `formula_op` takes the inputs in turn, or swapped if `order` has kAbove and not kBelow.
Operation comparison(const char* name, const char* formula_op, int order) {
  const auto formula = [=](const OpCall& call) {
    Pointwise result({.type = call.outputs[0]});
    std::vector<Argument> arguments = read_inputs(result, with_rounded_number(call));
    if ((order & (kernels::kAbove | kernels::kBelow)) == kernels::kAbove) {
      std::ranges::reverse(arguments);
    }
    result.apply(formula_op, binary_dtype(name, call), std::move(arguments));
    return result;
  };
  return staged({.name = name,
                 .infer =
                     [=](const OpCall& call) {
                       binary_dtype(name, call);
                       return broadcast_to(name, call, DType::kBool);
                     },
                 .pointwise = formula},
                [=](const OpCall& call) {
                  return binary_stages(PointWork::kCompare, with_rounded_number(call), order);
                });
}

Argument truth_of(Pointwise& formula, const Argument& argument) {
  return formula.apply("cast", DType::kBool, {argument});
}

// Bit n of `table` is the result if n of the inputs are true.
Operation logic(const char* name, std::size_t arity, const char* formula_op, int table) {
  const auto infer = [=](const OpCall& call) {
    require_inputs(name, call, arity, arity, arity == 1 ? "1 input" : "2 inputs");
    for (std::size_t i = 0; i < arity; ++i) buffer_input(name, call, i);
    return broadcast_to(name, call, DType::kBool);
  };
  const auto formula = [=](const OpCall& call) {
    Pointwise result({.type = call.outputs[0]});
    std::vector<Argument> arguments = read_inputs(result, call);
    for (Argument& argument : arguments) argument = truth_of(result, argument);
    arguments.resize(2, 0);
    result.apply(formula_op, DType::kBool, std::move(arguments));
    return result;
  };
  return staged({.name = name, .infer = infer, .pointwise = formula}, [=](const OpCall& call) {
    Stage stage(PointWork::kLogic, DType::kBool, call.outputs[0].shape);
    for (std::size_t k = 0; k < arity; ++k) stage.read_input(k, call, k, DType::kBool);
    stage.args.option = table;
    return Stages{{std::move(stage)}};
  });
}

OpSignature infer_where(const OpCall& call) {
  require_inputs("where", call, 3, 3, "3 inputs: a condition and two values");
  buffer_input("where", call, 0);
  std::optional<DType> dtype = common_dtype("where", call);
  if (!dtype) {
    const bool are_whole = std::holds_alternative<std::int64_t>(call.inputs[1]) &&
                           std::holds_alternative<std::int64_t>(call.inputs[2]);
    dtype = are_whole ? DType::kInt64 : DType::kFloat32;
    if (!call.outputs.empty()) dtype = call.outputs[0].dtype;
    for (const std::size_t i : {1, 2}) require_operand(*dtype, number_of(call.inputs[i]));
  }
  return broadcast_to("where", call, *dtype);
}

Pointwise where_formula(const OpCall& call) {
  Pointwise formula({.type = call.outputs[0]});
  std::vector<Argument> arguments = read_inputs(formula, call);
  arguments[0] = truth_of(formula, arguments[0]);
  formula.apply("where", call.outputs[0].dtype, std::move(arguments));
  return formula;
}

Stages where_stages(const OpCall& call) {
  const TensorType& out = call.outputs[0];
  Stage stage(PointWork::kWhere, out.dtype, out.shape);
  for (const std::size_t k : {0, 1, 2}) stage.read_input(k, call, k, out.dtype);
  return {{std::move(stage)}};
}

OpSignature infer_pow(const OpCall& call) {
  const DType dtype = binary_dtype("pow", call);
  require_arithmetic("pow", dtype);
  return broadcast_to("pow", call, dtype);
}

std::optional<Pointwise> pow_formula(const OpCall& call) {
  if (is_integer(call.outputs[0].dtype)) return std::nullopt;
  Pointwise formula({.type = call.outputs[0]});
  formula.apply("pow", call.outputs[0].dtype, read_inputs(formula, call));
  return formula;
}

}  // namespace

std::vector<Operation> logic_operations() {
  using enum kernels::Order;
  return {comparison("less", "less", kBelow),
          comparison("less_equal", "less_equal", kBelow | kLevel),
          comparison("greater", "less", kAbove),
          comparison("greater_equal", "less_equal", kAbove | kLevel),
          comparison("equal", "equal", kLevel),
          comparison("not_equal", "not_equal", kBelow | kAbove | kUnordered),
          logic("logical_and", 2, "minimum", 0b100),
          logic("logical_or", 2, "maximum", 0b110),
          logic("logical_not", 1, "equal", 0b001),
          staged({.name = "where", .infer = infer_where, .pointwise = where_formula}, where_stages),
          staged({.name = "pow", .infer = infer_pow, .pointwise = pow_formula},
                 [](const OpCall& call) { return binary_stages(PointWork::kPow, call); })};
}

}  // namespace launcher::ops
