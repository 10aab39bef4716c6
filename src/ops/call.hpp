#pragma once

// What operations have in common when they check a call.

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>

#include "graph/numbers.hpp"
#include "graph/refuse.hpp"
#include "launcher/error.hpp"
#include "launcher/operation.hpp"

namespace launcher::ops {

using graph::Number;
using graph::refuse;

/// Refuses a call with fewer than `least` or more than `most` inputs. `wanted` says so in words.
void require_inputs(std::string_view op, const OpCall& call, std::size_t least, std::size_t most,
                    std::string_view wanted);
/// Refuses an input that is a number.
const TensorType& buffer_input(std::string_view op, const OpCall& call, std::size_t index);
/// An input that is not a buffer.
Number number_of(const OpCall::Input& input);
/// Refuses anything but one buffer.
const TensorType& only_input(std::string_view op, const OpCall& call);
void require_same_dtype(std::string_view op, const TensorType& a, const TensorType& b);
void require_float(std::string_view op, const TensorType& type);
/// Refuses `bool`.
void require_arithmetic(std::string_view op, DType dtype);
/// Refuses a fraction, or a number out of range, for arithmetic on an integer type.
void require_operand(DType dtype, const Number& number);

/// The field converted by a member such as &Value::as_integer, or nothing if it is absent.
template <typename Convert>
auto field(const OpCall& call, std::string_view name, Convert convert)
    -> std::optional<std::remove_cvref_t<std::invoke_result_t<Convert, const Value&>>> {
  const Value* value = find(call.fields, name);
  if (value == nullptr) return std::nullopt;
  try {
    return std::invoke(convert, *value);
  } catch (const Error& error) {
    refuse("\"{}\": {}", name, error.what());
  }
}

/// The "axis" field, else `fallback`, counted from the front. Refuses one that `type` lacks.
std::size_t axis_of(const OpCall& call, const TensorType& type, std::int64_t fallback);

/// The field as a list of whole numbers, for which one number may stand; or nothing if it is
/// absent.
std::optional<Shape> integers_field(const OpCall& call, std::string_view name);
/// The same as axes of `type`, counted from the front. Refuses one that it lacks, or a repeat.
std::optional<std::vector<std::size_t>> axes_field(const OpCall& call, std::string_view name,
                                                   const TensorType& type);

/// Each of the call's inputs, as an argument for `formula`.
std::vector<Pointwise::Argument> read_inputs(Pointwise& formula, const OpCall& call);

/// One output, written by our own kernels at the speed of memory.
OpSignature memory_bound(TensorType output, std::size_t bytes_read);
/// A rough time on a current data-centre GPU.
float estimate_us(double bytes, double flops = 0, double flops_per_us = 1);

/// `number` as a `dtype`, in the low bytes.
std::uint64_t bytes_of(DType dtype, const Number& number);
/// The type that arithmetic on `dtype` is done in.
DType compute_dtype(DType dtype);

}  // namespace launcher::ops
