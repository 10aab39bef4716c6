#include "ops/matmul_cpu.hpp"

#include <Eigen/Core>
#include <algorithm>

#include "kernels/dispatch.hpp"

namespace launcher::ops {
namespace {

using kernels::convert;

struct Addresses {
  const void* a;
  const void* b;
  const void* bias;
  void* out;
  void* scratch;
};

template <typename T>
void multiply(const MatmulLayout& layout, const T* a, const T* b, T* out) {
  using Matrix = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;
  const auto stored = [](const T* data, bool transposed, Eigen::Index rows, Eigen::Index columns) {
    return Eigen::Map<const Matrix>(data, transposed ? columns : rows, transposed ? rows : columns);
  };
  const auto left = stored(a, layout.transpose_a, layout.m, layout.k);
  const auto right = stored(b, layout.transpose_b, layout.k, layout.n);
  Eigen::Map<Matrix> product(out, layout.m, layout.n);
  if (layout.transpose_a && layout.transpose_b) {
    product.noalias() = left.transpose() * right.transpose();
  } else if (layout.transpose_a) {
    product.noalias() = left.transpose() * right;
  } else if (layout.transpose_b) {
    product.noalias() = left * right.transpose();
  } else {
    product.noalias() = left * right;
  }
}

// The elements in the compute type. Half types are widened at `spare`, which then moves past them.
template <typename T>
const kernels::Compute<T>* widened(const void* data, std::int64_t count,
                                   kernels::Compute<T>*& spare) {
  const auto* elements = static_cast<const T*>(data);
  if constexpr (kernels::Half<T>) {
    spare = std::transform(elements, elements + count, spare, convert<float, T>);
    return spare - count;
  } else {
    return elements;
  }
}

// The products go to scratch first, so the output may be any of the inputs.
template <typename T>
void matmul_loop(const MatmulLayout& layout, const std::optional<BinaryLayout>& bias_walk,
                 const Addresses& at) {
  using Wide = kernels::Compute<T>;
  auto* result = static_cast<Wide*>(at.scratch);
  const std::int64_t count = layout.products() * layout.m * layout.n;
  for (std::int64_t product = 0; product < layout.products(); ++product) {
    const auto [in_a, in_b] = layout.offsets(product);
    Wide* spare = result + count;
    const Wide* a = widened<T>(static_cast<const T*>(at.a) + in_a, layout.m * layout.k, spare);
    const Wide* b = widened<T>(static_cast<const T*>(at.b) + in_b, layout.k * layout.n, spare);
    multiply(layout, a, b, result + product * layout.m * layout.n);
  }
  for (std::int64_t row = 0; bias_walk && row < bias_walk->rows; ++row) {
    const T* bias = static_cast<const T*>(at.bias) + bias_walk->offsets_of(row)[0];
    const auto [extent, stride] = bias_walk->row;
    for (std::int64_t i = 0; i < extent; ++i) {
      result[row * extent + i] += convert<Wide>(bias[i * stride[0]]);
    }
  }
  std::transform(result, result + count, static_cast<T*>(at.out), convert<T, Wide>);
}

template <typename T>
PreparedOp prepare(const MatmulLayout& layout) {
  std::int64_t scratch_elements = layout.products() * layout.m * layout.n;
  if (kernels::Half<T>) scratch_elements += (layout.m + layout.n) * layout.k;
  std::optional<BinaryLayout> bias_walk;
  if (layout.bias) bias_walk = binary_layout(*layout.bias, layout.output, layout.output);
  const auto shared = std::make_shared<const std::pair<MatmulLayout, std::optional<BinaryLayout>>>(
      layout, std::move(bias_walk));
  return {
      [shared](const TaskContext& context) {
        const Addresses at{context.in(0), context.in(1), shared->second ? context.in(2) : nullptr,
                           context.out(), context.scratch};
        context.stream.enqueue([shared, at] { matmul_loop<T>(shared->first, shared->second, at); });
      },
      static_cast<std::size_t>(scratch_elements) * sizeof(kernels::Compute<T>)};
}

}  // namespace

PreparedOp matmul_on_cpu(const MatmulLayout& layout) {
  return kernels::with_type(layout.dtype, [&]<typename T>(T) {
    if constexpr (kernels::Integer<T>) {
      return PreparedOp{};
    } else {
      return prepare<T>(layout);
    }
  });
}

}  // namespace launcher::ops
