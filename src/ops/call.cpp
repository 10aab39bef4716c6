#include "ops/call.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "kernels/dispatch.hpp"

namespace launcher::ops {

void require_inputs(std::string_view op, const OpCall& call, std::size_t least, std::size_t most,
                    std::string_view wanted) {
  if (call.inputs.size() < least || call.inputs.size() > most) {
    refuse("{} takes {}, not {}", op, wanted, call.inputs.size());
  }
}

const TensorType& buffer_input(std::string_view op, const OpCall& call, std::size_t index) {
  const auto* type = std::get_if<TensorType>(&call.inputs[index]);
  if (type == nullptr) refuse("input {} of {} must be a buffer, not a number", index + 1, op);
  return *type;
}

Number number_of(const OpCall::Input& input) {
  if (const auto* whole = std::get_if<std::int64_t>(&input)) return *whole;
  return std::get<double>(input);
}

const TensorType& only_input(std::string_view op, const OpCall& call) {
  require_inputs(op, call, 1, 1, "1 input");
  return buffer_input(op, call, 0);
}

void require_same_dtype(std::string_view op, const TensorType& a, const TensorType& b) {
  if (a.dtype == b.dtype) return;
  refuse("{} needs inputs of one type, not {} and {}; convert one with \"cast\"", op,
         to_string(a.dtype), to_string(b.dtype));
}

void require_float(std::string_view op, const TensorType& type) {
  if (!is_integer(type.dtype)) return;
  refuse("{} needs a floating-point type, not {}; convert it with \"cast\"", op,
         to_string(type.dtype));
}

void require_arithmetic(std::string_view op, DType dtype) {
  if (dtype == DType::kBool) refuse("{} needs numbers, not bool; convert it with \"cast\"", op);
}

void require_operand(DType dtype, const Number& number) {
  if (is_integer(dtype)) graph::require_storable(dtype, number);
}

namespace {

std::size_t from_front(std::int64_t axis, const TensorType& type) {
  const std::int64_t rank = std::ssize(type.shape);
  if (axis < -rank || axis >= rank) refuse("{} has no axis {}", to_string(type), axis);
  return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
}

}  // namespace

std::size_t axis_of(const OpCall& call, const TensorType& type, std::int64_t fallback) {
  return from_front(field(call, "axis", &Value::as_integer).value_or(fallback), type);
}

std::optional<Shape> integers_field(const OpCall& call, std::string_view name) {
  return field(call, name, [](const Value& value) {
    if (!value.is<Value::List>()) return Shape{value.as_integer()};
    if (value.as_list().size() > kMaxDimensions) {
      refuse("it has {} items; the limit is {}", value.as_list().size(), kMaxDimensions);
    }
    Shape numbers(value.as_list().size());
    std::ranges::transform(value.as_list(), numbers.begin(), &Value::as_integer);
    return numbers;
  });
}

std::optional<std::vector<std::size_t>> axes_field(const OpCall& call, std::string_view name,
                                                   const TensorType& type) {
  const std::optional<Shape> given = integers_field(call, name);
  if (!given) return std::nullopt;
  std::vector<std::size_t> axes;
  for (const std::int64_t axis : *given) {
    axes.push_back(from_front(axis, type));
    if (std::ranges::count(axes, axes.back()) > 1)
      refuse("\"{}\" names axis {} twice", name, axes.back());
  }
  return axes;
}

std::vector<Pointwise::Argument> read_inputs(Pointwise& formula, const OpCall& call) {
  std::vector<Pointwise::Argument> arguments;
  std::size_t buffers = 0;
  for (const OpCall::Input& input : call.inputs) {
    if (const auto* type = std::get_if<TensorType>(&input)) {
      arguments.emplace_back(formula.read({.buffer = buffers++, .type = *type}));
    } else {
      std::visit([&](auto number) { arguments.emplace_back(number); }, number_of(input));
    }
  }
  return arguments;
}

float estimate_us(double bytes, double flops, double flops_per_us) {
  constexpr double kBytesPerUs = 3e6;
  constexpr double kShortestUs = 2;
  return static_cast<float>(std::max({kShortestUs, bytes / kBytesPerUs, flops / flops_per_us}));
}

OpSignature memory_bound(TensorType output, std::size_t bytes_read) {
  const std::size_t bytes_written = output.size_bytes();
  OpSignature signature;
  signature.outputs.push_back(std::move(output));
  signature.traits = {.replayable = true,
                      .early_launch = bytes_written != 0,
                      .cost_us = estimate_us(static_cast<double>(bytes_read + bytes_written))};
  return signature;
}

std::uint64_t bytes_of(DType dtype, const Number& number) {
  static_assert(std::endian::native == std::endian::little);
  return kernels::with_type(dtype, [&]<typename T>(T) {
    const T element = std::visit([](auto x) { return kernels::convert<T>(x); }, number);
    std::uint64_t bytes = 0;
    std::memcpy(&bytes, &element, sizeof(T));
    return bytes;
  });
}

DType compute_dtype(DType dtype) {
  return kernels::with_type(dtype, []<typename T>(T) { return dtype_of<kernels::Compute<T>>(); });
}

}  // namespace launcher::ops
