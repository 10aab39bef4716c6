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

// The product goes to scratch first, so the output may be any of the inputs.
template <typename T>
void matmul_loop(const MatmulLayout& layout, const Addresses& at) {
  using Wide = kernels::Compute<T>;
  auto* product = static_cast<Wide*>(at.scratch);
  Wide* spare = product + layout.m * layout.n;
  const Wide* a = widened<T>(at.a, layout.m * layout.k, spare);
  const Wide* b = widened<T>(at.b, layout.k * layout.n, spare);
  multiply(layout, a, b, product);

  std::int64_t bias_row_stride = 0;
  std::int64_t bias_column_stride = 0;
  if (layout.bias && !layout.bias->shape.empty()) {
    const Shape& shape = layout.bias->shape;
    bias_column_stride = shape.back() == 1 ? 0 : 1;
    bias_row_stride = shape.size() == 1 || shape.front() == 1 ? 0 : shape.back();
  }
  const auto* bias = static_cast<const T*>(at.bias);
  for (std::int64_t row = 0; row < layout.m; ++row) {
    for (std::int64_t column = 0; column < layout.n; ++column) {
      Wide value = product[row * layout.n + column];
      if (bias != nullptr) {
        value += convert<Wide>(bias[row * bias_row_stride + column * bias_column_stride]);
      }
      static_cast<T*>(at.out)[row * layout.n + column] = convert<T>(value);
    }
  }
}

template <typename T>
PreparedOp prepare(const MatmulLayout& layout) {
  std::int64_t scratch_elements = layout.m * layout.n;
  if (kernels::Half<T>) scratch_elements += (layout.m + layout.n) * layout.k;
  return {[shared = std::make_shared<const MatmulLayout>(layout)](const TaskContext& context) {
            const Addresses at{context.in(0), context.in(1), shared->bias ? context.in(2) : nullptr,
                               context.out(), context.scratch};
            context.stream.enqueue([shared, at] { matmul_loop<T>(*shared, at); });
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
