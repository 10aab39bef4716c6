#include "ops/builtins.hpp"
#include "ops/call.hpp"
#include "ops/cuda/prepare.hpp"
#include "ops/geometry.hpp"
#include "ops/matmul_cpu.hpp"

namespace launcher::ops {
namespace {

// A row that is longer than this is too much for one block of threads, unless there are many.
constexpr std::int64_t kMaxLoneRow = 16384;
constexpr std::int64_t kManyRows = 128;

// An input as a stack of matrices, as they are multiplied. A vector is one row, or one column.
Strided stack_of(const OpCall& call, std::size_t index, bool transposed) {
  const TensorType& type = buffer_input("matmul", call, index);
  if (type.shape.empty()) {
    refuse("input {} of matmul must have a dimension, but it is {}", index + 1, to_string(type));
  }
  Strided stack{.buffer = index, .type = type};
  Shape& shape = stack.type.shape;
  if (shape.size() == 1) {
    if (transposed) refuse("matmul cannot transpose input {}, which is a vector", index + 1);
    shape.insert(index == 0 ? shape.begin() : shape.end(), 1);
  }
  stack.strides = dense_strides(shape);
  if (transposed) {
    std::swap(shape.back(), shape[shape.size() - 2]);
    std::swap(stack.strides.back(), stack.strides[shape.size() - 2]);
  }
  return stack;
}

bool flag(const OpCall& call, std::string_view name) {
  return field(call, name, &Value::as_bool).value_or(false);
}

// Without the addend. Both inputs are broadcast to the output's batch.
means::Product checked_product(const OpCall& call) {
  require_inputs("matmul", call, 2, 3, "2 inputs, or 3 with a bias");
  means::Product product{stack_of(call, 0, flag(call, "transpose_a")),
                         stack_of(call, 1, flag(call, "transpose_b"))};
  require_same_dtype("matmul", product.a.type, product.b.type);
  require_float("matmul", product.a.type);
  const Shape a = product.a.type.shape;
  const Shape b = product.b.type.shape;
  const auto given = [&](std::size_t index, std::string_view transposed) {
    return to_string(std::get<TensorType>(call.inputs[index]).shape) +
           (flag(call, transposed) ? " transposed" : "");
  };
  const auto mismatch = [&](const std::string& why) {
    refuse("matmul cannot multiply {} by {}: {}", given(0, "transpose_a"), given(1, "transpose_b"),
           why);
  };
  if (a.back() != b[b.size() - 2]) {
    mismatch(fmt::format("{} columns against {} rows", a.back(), b[b.size() - 2]));
  }
  const std::optional<Shape> batch =
      broadcast_shapes({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  if (!batch) mismatch("the stacks do not broadcast");
  const auto stacked = [shape = batch.value_or(Shape{})](std::int64_t rows, std::int64_t columns) {
    Shape whole = shape;
    whole.insert(whole.end(), {rows, columns});
    return whole;
  };
  graph::broadcast(product.a, stacked(a[a.size() - 2], a.back()));
  graph::broadcast(product.b, stacked(a.back(), b.back()));
  product.output.type = {stacked(a[a.size() - 2], b.back()), product.a.type.dtype};
  return product;
}

bool is_vector(const OpCall& call, std::size_t index) {
  return std::get<TensorType>(call.inputs[index]).shape.size() == 1;
}

void lay_out_batch(MatmulLayout& layout, const means::Product& product) {
  const Shape& shape = product.output.type.shape;
  for (std::size_t d = shape.size() - 2; d-- > 0;) {
    const MatmulLayout::Dimension next{shape[d], product.a.strides[d], product.b.strides[d]};
    if (next.extent == 1) continue;
    MatmulLayout::Dimension* last = layout.batch.empty() ? nullptr : &layout.batch.back();
    if (last == nullptr && next.b_stride == 0 && !layout.transpose_a) {
      layout.m *= next.extent;  // One matrix for all of these, so they are more rows.
    } else if (last != nullptr && next.a_stride == last->a_stride * last->extent &&
               next.b_stride == last->b_stride * last->extent) {
      last->extent *= next.extent;
    } else {
      layout.batch.push_back(next);
    }
  }
  if (layout.batch.empty()) layout.batch.emplace_back();
}

MatmulLayout checked_layout(const OpCall& call) {
  const means::Product product = checked_product(call);
  MatmulLayout layout{.dtype = product.a.type.dtype,
                      .k = product.a.type.shape.back(),
                      .transpose_a = flag(call, "transpose_a"),
                      .transpose_b = flag(call, "transpose_b"),
                      .in_place = flag(call, "in_place"),
                      .output = product.output.type};
  static_cast<void>(layout.output.elements());  // This checks its size.
  Shape& shape = layout.output.shape;
  layout.m = shape[shape.size() - 2];
  layout.n = shape.back();
  lay_out_batch(layout, product);
  if (is_vector(call, 0)) shape.erase(shape.end() - 2);
  if (is_vector(call, 1)) shape.pop_back();

  if (call.inputs.size() == 3) {
    const TensorType& bias = buffer_input("matmul", call, 2);
    require_same_dtype("matmul", layout.output, bias);
    if (broadcast_shapes(bias.shape, shape) != shape) {
      refuse("matmul cannot broadcast the bias {} to {}", to_string(bias.shape), to_string(shape));
    }
    layout.bias = bias;
  }
  layout.is_row_product = is_vector(call, 1) && !layout.transpose_a && !layout.bias &&
                          !layout.in_place && layout.k != 0 &&
                          (layout.k <= kMaxLoneRow || layout.m >= kManyRows);
  return layout;
}

OpSignature infer(const OpCall& call) {
  const MatmulLayout layout = checked_layout(call);
  const auto m = static_cast<double>(layout.m);
  const auto n = static_cast<double>(layout.n);
  const auto k = static_cast<double>(layout.k);
  const auto count = static_cast<double>(layout.products());
  const auto size = static_cast<double>(size_of(layout.dtype));
  const double flops_per_us = size == 2 ? 600e6 : 50e6;
  // Even the smallest product takes longer than a pointwise kernel.
  constexpr float kStartUs = 3;
  const float cost_us = kStartUs + estimate_us(count * (m * k + k * n + m * n) * size,
                                               count * 2 * m * n * k, flops_per_us);
  return {{layout.output},
          {.replayable = true, .early_launch = layout.is_row_product, .cost_us = cost_us}};
}

Meaning meaning(const OpCall& call) {
  means::Product product = checked_product(call);
  if (call.inputs.size() < 3) return product;
  // The bias lacks the axes that a vector's product drops.
  Strided bias{.buffer = 2, .type = std::get<TensorType>(call.inputs[2])};
  Shape& shape = bias.type.shape;
  if (is_vector(call, 1)) shape.push_back(1);
  if (is_vector(call, 0) && !shape.empty()) shape.insert(shape.end() - 1, 1);
  product.addend = std::move(bias);
  return product;
}

}  // namespace

Operation matmul_operation() {
  return {.name = "matmul",
          .fields = {"transpose_a", "transpose_b"},
          .infer = infer,
          .cpu = [](const OpCall& call,
                    PrepareContext&) { return matmul_on_cpu(checked_layout(call)); },
          .cuda = LAUNCHER_IF_CUDA([](const OpCall& call, PrepareContext& context) {
            const MatmulLayout layout = checked_layout(call);
            return layout.is_row_product ? cuda::row_products(layout)
                                         : cuda::matmul(layout, context);
          }),
          .meaning = meaning};
}

}  // namespace launcher::ops
