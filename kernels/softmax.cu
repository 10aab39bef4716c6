#include "kernels/dispatch.hpp"
#include "kernels/team.cuh"

namespace launcher::kernels {
namespace {

/// The greatest of some elements, and the sum of exp(element - greatest).
template <typename Results>
struct Measure {
  Results peak;
  Results total;
};

/// exp(x - peak), but 0 where both are minus infinity, so that a masked segment adds nothing.
template <typename Value>
__device__ __forceinline__ Value weight(Value x, Value peak) {
  return exp(x - (peak == identity<Maximum, Value>() ? 0 : peak));
}

template <typename Member, typename T>
__device__ __forceinline__ auto measure_segment(const Member& member, const T* in) {
  Measure<typename Member::Results> measure;
  measure.peak = member.template fold<Maximum>(in, [](Compute<T> x, int /*result*/) { return x; });
  measure.total = member.template fold<Add>(
      in, [&](Compute<T> x, int result) { return weight(x, measure.peak.at[result]); });
  return measure;
}

template <typename Member, typename Value>
__device__ __forceinline__ auto join_segments(const Member& member, const Value* partials,
                                              std::int64_t segments) {
  const auto for_each_partial = [&](const auto& visit) {
#pragma unroll 1
    for (std::int64_t segment = member.rank(); segment < segments; segment += member.peers()) {
      const Value* pairs = partials + 2 * member.result_index(segment);
#pragma unroll
      for (int i = 0; i < Member::kResults; ++i) {
        if (member.has_result(i)) visit(i, pairs[2 * i], pairs[2 * i + 1]);
      }
    }
  };
  Measure<typename Member::Results> all{
      repeated<Value, Member::kResults>(identity<Maximum, Value>()), {}};
  for_each_partial([&](int i, Value peak, Value /*total*/) {
    all.peak.at[i] = Maximum::apply(all.peak.at[i], peak);
  });
  all.peak = member.template merge<Maximum>(all.peak);
  for_each_partial([&](int i, Value peak, Value total) {
    all.total.at[i] += total * weight(peak, all.peak.at[i]);
  });
  all.total = member.template merge<Add>(all.total);
  return all;
}

template <typename T, bool kInnerIsOne>
__global__ void __launch_bounds__(kBlockSize) softmax(const __grid_constant__ SoftmaxArgs args) {
  using Member = TeamMember<T, kInnerIsOne>;
  const Member member(args.tiling);
  const auto* in = static_cast<const T*>(args.in);
  auto* partials = static_cast<Compute<T>*>(args.partials);
  await_inputs();
  const auto measure = args.stage == SoftmaxArgs::Stage::kFinish
                           ? join_segments(member, partials, args.tiling.segments.value)
                           : measure_segment(member, in);
  if (args.stage == SoftmaxArgs::Stage::kMeasure) {
    Compute<T>* pairs = partials + 2 * member.result_index(member.segment());
#pragma unroll
    for (int i = 0; i < Member::kResults; ++i) {
      if (member.rank() != 0 || !member.has_result(i)) continue;
      pairs[2 * i] = measure.peak.at[i];
      pairs[2 * i + 1] = measure.total.at[i];
    }
    return;
  }
  typename Member::Results scale;
#pragma unroll
  for (int i = 0; i < Member::kResults; ++i) scale.at[i] = 1 / measure.total.at[i];
  member.for_each_pack(in, [&](std::int64_t index, int count, auto values) {
#pragma unroll
    for (int i = 0; i < Member::kSize; ++i) {
      const int result = i % Member::kResults;
      values.at[i] = weight(values.at[i], measure.peak.at[result]) * scale.at[result];
    }
    store(static_cast<T*>(args.out) + index, count, convert_all<T>(values));
  });
}

}  // namespace

Kernel softmax_kernel(DType dtype, bool inner_is_one) {
  return with_type(dtype, [&]<typename T>(T) -> Kernel {
    if constexpr (Integer<T>) {
      return nullptr;
    } else {
      return address_of(inner_is_one ? softmax<T, true> : softmax<T, false>);
    }
  });
}

}  // namespace launcher::kernels
