#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "launcher/array.hpp"

namespace launcher {

/// An array that lies in one of a task's buffers, whatever type that buffer was declared with.
struct Strided {
  /// A position among the task's reads; for an output, among its writes.
  std::size_t buffer = 0;
  TensorType type;
  /// In elements, from the start of the buffer.
  std::int64_t offset = 0;
  /// In elements, one for each dimension, and none negative. If empty, dense and row-major.
  std::vector<std::int64_t> strides;
};

/// All that a task does, as a formula for each element of one output. A task that has one may be
/// fused with its neighbours, and its own function is then not called.
///
///     Pointwise sum({.buffer = 0, .type = type});  // a + 2 * b
///     const auto a = sum.read({.buffer = 0, .type = type});
///     const auto b = sum.read({.buffer = 1, .type = type});
///     sum.apply("add", type.dtype, {a, sum.apply("mul", type.dtype, {2, b})});
///
/// The result is the last term made, converted to the output's type. Each call throws kInvalidDag
/// if its arguments are wrong, and then changes nothing.
class Pointwise {
 public:
  /// A value of this formula. They count from 0 in the order made.
  enum class Term : std::uint32_t {};

  /// A term or a number.
  struct Argument {
    Argument(Term term) : value(term) {}
    template <std::integral T>
    Argument(T number) : value(static_cast<std::int64_t>(number)) {}
    Argument(double number) : value(number) {}

    std::variant<Term, std::int64_t, double> value;
  };

  struct Applied {
    std::string op;
    DType dtype = DType::kFloat32;
    std::vector<Argument> arguments;
  };
  /// How a term is made. An array is kept with the output's shape and explicit strides.
  using Definition = std::variant<Strided, Applied>;

  /// The output's strides must give each element a place of its own.
  explicit Pointwise(Strided output);

  /// The elements of `input`, broadcast to the output's shape as NumPy would.
  Term read(Strided input);

  /// Converts the arguments to `dtype` (to float32, for a half type), applies `op`, and rounds the
  /// result to `dtype`. To round only once in a longer formula, give its terms a wider type.
  ///
  /// For any type:
  ///     cast(x), neg(x), abs(x), relu(x), floor, round, add(a, b), sub, mul, div, maximum,
  ///     minimum, less(a, b), less_equal, equal, not_equal, which give 1 or 0,
  ///     where(condition, a, b), threshold_backward(gradient, x, threshold)
  /// For floating-point types:
  ///     exp(x), log, sqrt, rsqrt, sin, cos, erf, sigmoid, tanh, silu, gelu, gelu_tanh, pow(a, b),
  ///     sigmoid_backward(gradient, result), tanh_backward,
  ///     silu_backward(gradient, x), gelu_backward, gelu_tanh_backward
  Term apply(std::string op, DType dtype, std::vector<Argument> arguments);

  [[nodiscard]] const Strided& output() const noexcept { return output_; }
  [[nodiscard]] const std::vector<Definition>& terms() const noexcept { return terms_; }

 private:
  Strided output_;
  std::vector<Definition> terms_;
};

}  // namespace launcher
