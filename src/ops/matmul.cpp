#include "ops/builtins.hpp"
#include "ops/call.hpp"
#include "ops/cuda/prepare.hpp"
#include "ops/geometry.hpp"
#include "ops/matmul_cpu.hpp"

namespace launcher::ops {
namespace {

const TensorType& matrix_input(const OpCall& call, std::size_t index) {
  const TensorType& type = buffer_input("matmul", call, index);
  if (type.shape.size() != 2) {
    refuse("input {} of matmul must have 2 dimensions, but it is {}", index + 1, to_string(type));
  }
  return type;
}

MatmulLayout checked_layout(const OpCall& call) {
  require_inputs("matmul", call, 2, 3, "2 inputs, or 3 with a bias");
  const TensorType& a = matrix_input(call, 0);
  const TensorType& b = matrix_input(call, 1);
  require_same_dtype("matmul", a, b);
  require_float("matmul", a);

  const auto flag = [&](std::string_view name) {
    return field(call, name, &Value::as_bool).value_or(false);
  };
  MatmulLayout layout{.dtype = a.dtype,
                      .transpose_a = flag("transpose_a"),
                      .transpose_b = flag("transpose_b"),
                      .in_place = flag("in_place")};
  layout.m = a.shape[layout.transpose_a ? 1 : 0];
  layout.k = a.shape[layout.transpose_a ? 0 : 1];
  layout.n = b.shape[layout.transpose_b ? 0 : 1];
  if (const std::int64_t rows = b.shape[layout.transpose_b ? 1 : 0]; rows != layout.k) {
    refuse("matmul cannot multiply {}{} by {}{}: {} columns against {} rows", to_string(a.shape),
           layout.transpose_a ? " transposed" : "", to_string(b.shape),
           layout.transpose_b ? " transposed" : "", layout.k, rows);
  }
  if (call.inputs.size() == 3) {
    const TensorType& bias = buffer_input("matmul", call, 2);
    require_same_dtype("matmul", a, bias);
    const Shape product{layout.m, layout.n};
    if (broadcast_shapes(bias.shape, product) != product) {
      refuse("matmul cannot broadcast the bias {} to {}", to_string(bias.shape),
             to_string(product));
    }
    layout.bias = bias;
  }
  return layout;
}

OpSignature infer(const OpCall& call) {
  const MatmulLayout layout = checked_layout(call);
  const auto m = static_cast<double>(layout.m);
  const auto n = static_cast<double>(layout.n);
  const auto k = static_cast<double>(layout.k);
  const auto size = static_cast<double>(size_of(layout.dtype));
  const double flops_per_us = size == 2 ? 600e6 : 50e6;
  // Even the smallest product takes longer than a pointwise kernel.
  constexpr float kStartUs = 3;
  const float cost_us =
      kStartUs + estimate_us((m * k + k * n + m * n) * size, 2 * m * n * k, flops_per_us);
  return {{{{layout.m, layout.n}, layout.dtype}}, {.replayable = true, .cost_us = cost_us}};
}

}  // namespace

Operation matmul_operation() {
  return {.name = "matmul",
          .fields = {"transpose_a", "transpose_b"},
          .infer = infer,
          .cpu = [](const OpCall& call,
                    PrepareContext&) { return matmul_on_cpu(checked_layout(call)); },
          .cuda = LAUNCHER_IF_CUDA([](const OpCall& call, PrepareContext& context) {
            return cuda::matmul(checked_layout(call), context);
          })};
}

}  // namespace launcher::ops
