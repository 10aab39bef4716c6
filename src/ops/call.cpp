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

void require_operand(DType dtype, const Number& number) {
  if (is_integer(dtype)) graph::require_storable(dtype, number);
}

std::size_t axis_of(const OpCall& call, const TensorType& type, std::int64_t fallback) {
  const std::int64_t axis = field(call, "axis", &Value::as_integer).value_or(fallback);
  const std::int64_t rank = std::ssize(type.shape);
  if (axis < -rank || axis >= rank) refuse("{} has no axis {}", to_string(type), axis);
  return static_cast<std::size_t>(axis < 0 ? axis + rank : axis);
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
