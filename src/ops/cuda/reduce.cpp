// The launches whose threads work together along an axis.
#include <algorithm>
#include <bit>
#include <cmath>
#include <optional>

#include "ops/alarm.hpp"
#include "ops/call.hpp"
#include "ops/cuda/launch.hpp"
#include "ops/cuda/prepare.hpp"

namespace launcher::ops::cuda {
namespace {

using kernels::AxisTiling;
using kernels::Divisor;

// About what a large GPU holds at once. It is a constant so that the order of a sum, and with it
// the result, is the same on every card.
constexpr std::int64_t kBusyThreads = 1 << 18;
constexpr std::int64_t kWarpSize = kernels::kWarpSize;
// Neighbouring packs that make up a cache line.
constexpr std::int64_t kPacksPerLine = 8;
constexpr std::int64_t kPacksPerThread = 8;

int bits_to_count(std::int64_t count) {
  return std::countr_zero(std::bit_ceil(static_cast<std::uint64_t>(count)));
}

// Gives each result a team that fits in a block, and cuts the axis into segments only if `may_cut`
// and those teams would leave the GPU idle.
AxisTiling tile(const AxisLayout& layout, DType dtype, bool may_cut) {
  const std::int64_t pack_length = layout.inner == 1 ? pack_size(dtype) : 1;
  const std::int64_t packs_along = std::max<std::int64_t>(1, divide_up(layout.length, pack_length));
  const std::int64_t packs_across = divide_up(layout.inner, pack_size(dtype));

  const int across_bits = bits_to_count(std::min(packs_across, kWarpSize));
  const std::int64_t tiles = divide_up(packs_across, std::int64_t{1} << across_bits);
  const std::int64_t lanes = (layout.outer * tiles) << across_bits;
  const std::int64_t wanted =
      std::max({kPacksPerLine >> across_bits, divide_up(kBusyThreads, lanes),
                layout.inner == 1 ? packs_along / kPacksPerThread : 1});
  const int along_bits = bits_to_count(
      std::min({wanted, packs_along, std::int64_t{kernels::kBlockSize} >> across_bits}));

  std::int64_t segments = 1;
  if (const std::int64_t threads = lanes << along_bits; may_cut && threads < kBusyThreads) {
    // Softmax reads every segment's result once a segment: the root keeps that below the input.
    const auto root = static_cast<std::int64_t>(std::sqrt(static_cast<double>(layout.length)) / 2);
    segments =
        std::max<std::int64_t>(1, std::min({4 * kBusyThreads / threads,
                                            (packs_along >> along_bits) / kPacksPerThread, root}));
  }
  const std::int64_t segment_packs = divide_up(packs_along, segments);
  return {.outer = layout.outer,
          .length = layout.length,
          .inner = layout.inner,
          .segment_length = segment_packs * pack_length,
          .segments = Divisor::of(divide_up(packs_along, segment_packs)),
          .tiles = Divisor::of(tiles),
          .across_bits = across_bits,
          .along_bits = along_bits};
}

std::int64_t thread_count(const AxisTiling& tiling) {
  return (tiling.outer * tiling.segments.value * tiling.tiles.value)
         << (tiling.across_bits + tiling.along_bits);
}

std::size_t partials_bytes(const AxisTiling& tiling, DType dtype) {
  return static_cast<std::size_t>(tiling.outer * tiling.segments.value * tiling.inner) *
         size_of(compute_dtype(dtype));
}

PreparedOp exact_sum(DType dtype, const AxisLayout& layout) {
  const AxisTiling tiling = tile(layout, dtype, true);
  const std::int64_t results = layout.outer * layout.inner;
  const Launch first(kernels::exact_sum_kernel(dtype, layout.inner == 1), thread_count(tiling));
  std::optional<Launch> second;
  std::size_t scratch_bytes = 0;
  if (tiling.segments.value != 1) {
    second.emplace(kernels::exact_total_kernel(dtype), results * kWarpSize);
    scratch_bytes =
        static_cast<std::size_t>(results * tiling.segments.value) * sizeof(kernels::ExactSum);
  }
  return {[layout, tiling, first, second](const TaskContext& context) {
            const kernels::ExactSumArgs args{
                layout.input(context), context.out(),
                static_cast<kernels::ExactSum*>(layout.free_scratch(context)), tiling,
                alarm_of(context)};
            first(context, args);
            if (second) (*second)(context, args);
          },
          scratch_bytes};
}

}  // namespace

PreparedOp reduce(Reduction reduction, DType dtype, const AxisLayout& layout) {
  if (reduction == Reduction::kSum && is_integer(dtype)) return exact_sum(dtype, layout);
  const auto pass = [&](DType from, DType to, const AxisTiling& tiling) {
    auto reducer = reduction == Reduction::kMax ? kernels::Reducer::kMax : kernels::Reducer::kSum;
    if (reduction == Reduction::kMin) reducer = kernels::Reducer::kMin;
    return Launch(kernels::reduce_kernel(reducer, from, to, layout.inner == 1),
                  thread_count(tiling));
  };
  const double divisor = reduction == Reduction::kMean ? static_cast<double>(layout.length) : 1;
  const AxisTiling input = tile(layout, dtype, true);
  if (input.segments.value == 1) {
    return {[layout, input, divisor,
             launch = pass(dtype, dtype, input)](const TaskContext& context) {
      launch(context, kernels::ReduceArgs{layout.input(context), context.out(), input, divisor});
    }};
  }
  const DType wide = compute_dtype(dtype);
  const AxisTiling partials = tile({layout.outer, input.segments.value, layout.inner}, wide, false);
  return {[layout, input, partials, divisor, first = pass(dtype, wide, input),
           second = pass(wide, dtype, partials)](const TaskContext& context) {
            void* between = layout.free_scratch(context);
            first(context, kernels::ReduceArgs{layout.input(context), between, input, 1});
            second(context, kernels::ReduceArgs{between, context.out(), partials, divisor});
          },
          partials_bytes(input, dtype)};
}

PreparedOp norm(const NormLayout& layout) {
  const AxisTiling tiling = tile(layout.rows, layout.dtype, false);
  return {[layout, tiling,
           launch = Launch(kernels::norm_kernel(layout.dtype), thread_count(tiling))](
              const TaskContext& context) {
    const auto [in, scale, shift] = NormLayout::inputs(context);
    launch(context,
           kernels::NormArgs{in, scale, shift, context.out(), tiling, layout.eps, layout.centers});
  }};
}

PreparedOp row_products(const MatmulLayout& layout) {
  const AxisTiling tiling = tile({layout.m, layout.k}, layout.dtype, false);
  return {[tiling, launch = Launch(kernels::row_product_kernel(layout.dtype),
                                   thread_count(tiling))](const TaskContext& context) {
    launch(context, kernels::RowProductArgs{context.in(0), context.in(1), context.out(), tiling});
  }};
}

PreparedOp softmax(DType dtype, const AxisLayout& layout) {
  using Stage = kernels::SoftmaxArgs::Stage;
  const AxisTiling tiling = tile(layout, dtype, true);
  const bool whole = tiling.segments.value == 1;
  const Launch launch(kernels::softmax_kernel(dtype, layout.inner == 1), thread_count(tiling));
  return {[tiling, whole, launch](const TaskContext& context) {
            kernels::SoftmaxArgs args{context.in(0), context.out(), context.scratch, tiling,
                                      whole ? Stage::kWhole : Stage::kMeasure};
            launch(context, args);
            if (whole) return;
            args.stage = Stage::kFinish;
            launch(context, args);
          },
          whole ? 0 : 2 * partials_bytes(tiling, dtype)};
}

}  // namespace launcher::ops::cuda
