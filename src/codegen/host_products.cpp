#include "codegen/host_products.hpp"

#include "codegen/tiling.hpp"
#include "kernels/dispatch.hpp"

namespace launcher::codegen {
namespace {

// Where what has those strides is at a point, in elements.
std::int64_t offset_at(const Kernel& kernel, const Shape& strides, std::int64_t point) {
  std::int64_t offset = 0;
  for (std::size_t d = kernel.shape.size(); d-- > 0; point /= kernel.shape[d]) {
    offset += point % kernel.shape[d] * strides[d];
  }
  return offset;
}

// How far a term is from the first. Nothing for a tap outside the image.
std::optional<std::int64_t> offset_of(const Kernel& kernel, std::size_t operand, std::int64_t point,
                                      std::int64_t term) {
  const Kernel::Products& products = kernel.products.value();
  if (operand != 0 || !products.window)
    return term * (operand == 0 ? products.a_step : products.b_step);
  const Kernel::Window& window = *products.window;
  std::int64_t offset = 0;
  for (std::size_t axis = 2; axis-- > 0; term /= window.taps[axis]) {
    const std::int64_t tap = term % window.taps[axis] * window.dilations[axis];
    const std::int64_t pixel =
        offset_at(kernel, window.moves[axis], point) - window.padding[axis] + tap;
    if (pixel < 0 || pixel >= window.image[axis]) return std::nullopt;
    offset += tap * window.steps[axis];
  }
  return offset + (term * products.a_step);
}

// By term and then by line: the factor's elements at `lines` points that are `spacing` apart.
std::vector<float> pack(const Kernel& kernel, std::size_t operand, const std::byte* address,
                        std::int64_t first, std::int64_t lines, std::int64_t spacing) {
  const Kernel::Products& products = kernel.products.value();
  std::vector<float> packed(static_cast<std::size_t>(lines * products.depth));
  kernels::with_type(kernel.loads[operand].dtype, [&]<typename T>(T) {
    for (std::int64_t line = 0; line < lines; ++line) {
      const std::int64_t point = first + (line * spacing);
      const std::int64_t start = offset_at(kernel, kernel.loads[operand].strides, point);
      for (std::int64_t term = 0; term < products.depth; ++term) {
        if (const auto offset = offset_of(kernel, operand, point, term)) {
          packed[(term * lines) + line] =
              kernels::convert<float>(reinterpret_cast<const T*>(address)[start + *offset]);
        }
      }
    }
  });
  return packed;
}

}  // namespace

std::vector<float> multiply_on_host(const Kernel& kernel, std::span<std::byte* const> addresses) {
  const ProductShape shape(kernel, 1, false);
  const std::int64_t points = kernel.points();
  std::vector<float> sums(static_cast<std::size_t>(points * shape.products));
  for (std::int64_t first = 0; first < points; first += shape.rows * shape.columns) {
    const std::vector<float> a = pack(kernel, 0, addresses[0], first, shape.rows, shape.columns);
    for (int product = 0; product < shape.products; ++product) {
      const std::vector<float> b =
          pack(kernel, product + 1, addresses[product + 1], first, shape.columns, 1);
      for (std::int64_t row = 0; row < shape.rows; ++row) {
        float* out = &sums[(product * points) + first + (row * shape.columns)];
        for (std::int64_t term = 0; term < shape.depth; ++term) {
          const float left = a[(term * shape.rows) + row];
          const float* right = &b[term * shape.columns];
          for (std::int64_t i = 0; i < shape.columns; ++i) out[i] += left * right[i];
        }
      }
    }
  }
  return sums;
}

}  // namespace launcher::codegen
