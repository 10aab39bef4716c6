#include "codegen/tiling.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

namespace launcher::codegen {
namespace {

constexpr int kThreads = 256;
constexpr int kMostSums = 64;
constexpr int kMostHeldRegisters = 64;
// For sums and held columns. With two blocks on a processor, a thread has 128 in all.
constexpr int kMostRegisters = 100;
constexpr int kMostSharedFloats = 11'000;

constexpr double kProcessors = 132;

std::int64_t divide_up(std::int64_t count, std::int64_t unit) { return (count + unit - 1) / unit; }

// `last` is the dimension along which the factor's rows or columns follow each other.
Packing packing_of(const Kernel& kernel, std::size_t first, std::size_t end, std::int64_t step,
                   std::optional<std::size_t> last) {
  const auto terms = static_cast<std::int64_t>(16 / size_of(kernel.loads[0].dtype));
  const Shape& strides = kernel.loads[first].strides;
  const auto is_aligned = [&](std::optional<std::size_t> except) {
    bool aligned = true;
    for (std::size_t d = 0; d < strides.size(); ++d)
      aligned &= d == except || strides[d] % terms == 0;
    for (std::size_t k = first; k < end; ++k) aligned &= kernel.loads[k].misalignment_bytes == 0;
    return aligned;
  };
  if (step == 1 && kernel.products->depth % terms == 0 && is_aligned(std::nullopt)) {
    return Packing::kAlongDepth;
  }
  return last && strides[*last] == 1 && kernel.shape[*last] % terms == 0 && step % terms == 0 &&
                 is_aligned(last)
             ? Packing::kAcross
             : Packing::kNone;
}

int depth_lanes(const Tiling& tiling, const ProductShape& shape) {
  return shape.uses_tensor_cores ? 4 : std::min(tiling.depth_threads, 32 / tiling.column_lanes);
}

// The first-level cache's cycles for one warp's patch, which has `lines` for each of `lanes`.
double patch_cycles(Packing packing, const ProductShape& shape, int lines, int lanes, int deep) {
  const int element_bytes = 16 / shape.terms;
  if (packing == Packing::kAlongDepth) return lines * std::max(2.0, lanes * std::ceil(deep / 8.0));
  if (packing == Packing::kWindow)
    return shape.terms * lines *
           (2 + (std::min(deep, 4) * std::ceil(lanes * lines * element_bytes / 128.0) / 2));
  const int run = packing == Packing::kAcross ? std::min(lines, shape.terms) : 1;
  return shape.terms * (static_cast<double>(lines) / run) * deep *
         std::ceil(lanes * lines * element_bytes / 128.0);
}

bool fits(const Tiling& tiling, const ProductShape& shape) {
  const int parts = tiling.depth_threads / depth_lanes(tiling, shape);
  const int rows = tiling.row_threads * tiling.rows;
  const int columns = tiling.column_threads * tiling.columns;
  const int sums = tiling.rows * tiling.columns * (shape.uses_tensor_cores ? 2 : 1) *
                   static_cast<int>(std::bit_ceil(static_cast<unsigned>(shape.products)));
  return sums <= kMostSums && tiling.rounds_at_once > 0 &&
         tiling.column_lanes <= tiling.column_threads &&
         parts * shape.products * rows * (columns + 1) <= kMostSharedFloats;
}

}  // namespace

ProductShape::ProductShape(const Kernel& kernel, std::size_t count, bool has_tensor_cores)
    : copies(count) {
  const Kernel::Products& given = kernel.products.value();
  const std::size_t rows_end = given.batch_dimensions + given.row_dimensions;
  for (std::size_t d = 0; d < kernel.shape.size(); ++d) {
    auto& side = d < rows_end ? rows : columns;
    (d < given.batch_dimensions ? batches : side) *= kernel.shape[d];
  }
  const auto last_of = [](std::size_t begin, std::size_t end) {
    return begin == end ? std::nullopt : std::optional(end - 1);
  };
  depth = given.depth;
  products = static_cast<int>(given.count);
  terms = static_cast<int>(16 / size_of(kernel.loads[0].dtype));
  a = given.window
          ? Packing::kWindow
          : packing_of(kernel, 0, 1, given.a_step, last_of(given.batch_dimensions, rows_end));
  b = packing_of(kernel, 1, 1 + given.count, given.b_step, last_of(rows_end, kernel.shape.size()));
  fetches_early = std::all_of(kernel.loads.begin() + 1, kernel.loads.begin() + 1 + products,
                              [](const Kernel::Operand& load) { return load.is_constant; });
  uses_tensor_cores = has_tensor_cores && (terms == 8 || (given.may_use_tf32 && rows > 4)) &&
                      (columns > 2 || !given.window);
}

std::int64_t Tiling::blocks(const ProductShape& shape) const {
  return shape.batches * divide_up(shape.rows, std::int64_t{row_threads} * rows) *
         divide_up(shape.columns, std::int64_t{column_threads} * columns);
}

// The factors are a least-squares fit to the times of 864 tilings of 24 shapes, in chains on
// Hopper.
double Tiling::estimate_us(const ProductShape& shape) const {
  const double element_bytes = 16.0 / shape.terms;
  const auto depth = static_cast<double>(shape.depth);
  const double rounds = std::ceil(depth / (depth_threads * shape.terms));
  const double held = std::min<double>(rounds, rounds_at_once);
  const double early = shape.fetches_early ? held : 0;
  const int deep = depth_lanes(*this, shape);
  const int across = shape.uses_tensor_cores ? 8 : std::min(column_threads, 32 / deep);
  const int down = shape.uses_tensor_cores ? 8 : 32 / deep / across;
  const double sums = rows * columns * shape.products;
  const auto bytes_for = [&](Packing packing, double lines) {
    return depth * std::max(lines * element_bytes, packing == Packing::kAlongDepth ? 0 : 64.0);
  };

  const double arithmetic_us =
      (0.00068 * rounds * sums * (shape.uses_tensor_cores ? 2 : shape.terms)) + (0.0255 * sums);
  const double a_us =
      (0.00377 * rounds * patch_cycles(shape.a, shape, rows, down, deep)) +
      (5.8e-6 *
       bytes_for(shape.a, std::min<double>(row_threads * rows, static_cast<double>(shape.rows))));
  const double b_us = shape.products * ((((0.003 * rounds) - (0.002 * early)) *
                                         patch_cycles(shape.b, shape, columns, across, deep)) +
                                        (3e-6 * bytes_for(shape.b, column_threads * columns)));
  const double registers = (sums * (shape.uses_tensor_cores ? 2 : 1)) + (8 * rows) +
                           (4 * columns * shape.products * held);
  const double latency_us = 0.256 + (0.259 * std::ceil(rounds / rounds_at_once)) +
                            (rounds * (0.0147 + (0.00366 * std::max(0.0, registers - 100))));
  const auto all = static_cast<double>(shape.copies);
  const double weights_us =
      1.34e-7 * all * static_cast<double>(shape.batches * shape.columns) * depth * element_bytes;
  // A processor holds two blocks at once, and other branches want processors too.
  const double filled = all * static_cast<double>(blocks(shape)) / kProcessors;
  return 0.56 + weights_us + (std::ceil(filled) * (arithmetic_us + a_us + b_us)) +
         (std::ceil(filled / 2) * latency_us) + (0.05 * filled);
}

std::vector<Tiling> tilings_for(const ProductShape& shape) {
  const bool has_cores = shape.uses_tensor_cores;
  std::vector<std::pair<double, Tiling>> found;
  const auto consider = [&](Tiling tiling) {
    const int sums = tiling.rows * tiling.columns * shape.products * (has_cores ? 2 : 1);
    const int free_registers = std::min(kMostHeldRegisters, kMostRegisters - sums);
    tiling.rounds_at_once = std::min(4, free_registers / (4 * tiling.columns * shape.products));
    if (fits(tiling, shape)) found.emplace_back(tiling.estimate_us(shape), tiling);
  };
  // With tensor cores a warp is 4 threads deep, and 8 both down and across.
  const int least = has_cores ? 8 : 1;
  const int all = has_cores ? kThreads * 8 : kThreads;
  for (int deep = has_cores ? 4 : 1; deep * least * least <= all; deep *= 2) {
    for (int across = least; deep * across * least <= all; across *= 2) {
      for (int rows = has_cores ? 2 : 1; rows <= 8; rows *= 2) {
        for (int columns = 1; columns <= 8; columns *= 2) {
          const int lanes = has_cores || shape.b == Packing::kAlongDepth ? 1 : std::min(across, 8);
          consider({rows, columns, all / deep / across, across, deep, lanes});
        }
      }
    }
  }
  std::ranges::stable_sort(found, {}, &std::pair<double, Tiling>::first);
  std::vector<Tiling> tilings(found.size());
  std::ranges::transform(found, tilings.begin(), &std::pair<double, Tiling>::second);
  return tilings;
}

Tiling best_tiling(const ProductShape& shape) {
  constexpr std::size_t kMostKnown = 256;
  thread_local std::map<ProductShape, Tiling> known;
  if (known.size() == kMostKnown) known.clear();
  const auto [entry, is_new] = known.try_emplace(shape);
  if (is_new) entry->second = tilings_for(shape).front();
  return entry->second;
}

bool beats_library(const Kernel& kernel, bool is_convolution) {
  const ProductShape shape(kernel, 1, true);
  const auto each = static_cast<double>(shape.batches * shape.depth);
  const auto columns = static_cast<double>(shape.columns * shape.products);
  const auto rows = static_cast<double>(shape.rows);
  const double tensor_rate = is_convolution ? 1e8 : 3e8;
  const double arithmetic_us =
      2 * each * rows * columns / (shape.uses_tensor_cores ? tensor_rate : 3.5e7);
  const double memory_us = each * (rows + columns) * 16 / shape.terms / 2.5e6;
  const double product_start_us = shape.uses_tensor_cores ? 3.5 : 6;
  const double library_us = (is_convolution ? 8 : product_start_us) + arithmetic_us + memory_us;
  return best_tiling(shape).estimate_us(shape) < library_us;
}

}  // namespace launcher::codegen
