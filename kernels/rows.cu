// The kernels in which a team of threads takes a whole row.
#include "kernels/dispatch.hpp"
#include "kernels/team.cuh"

namespace launcher::kernels {
namespace {

/// The pack of a vector as long as a row that goes with a pack of that row.
template <typename T>
__device__ __forceinline__ auto beside(const void* vector, std::int64_t column, int count) {
  return convert_all<Compute<T>>(load(static_cast<const T*>(vector) + column, count));
}

template <typename T>
__global__ void __launch_bounds__(kBlockSize) normalize(const __grid_constant__ NormArgs args) {
  using Value = Compute<T>;
  using Member = TeamMember<T, true>;
  const Member member(args.tiling);
  const auto* in = static_cast<const T*>(args.in);
  const auto length = static_cast<Value>(args.tiling.length);
  await_inputs();
  Value mean = 0;
  // The second round takes out the first one's rounding, which a row of equal values would magnify.
  for (int round = 0; round < 2 && args.centers; ++round) {
    mean += member.template fold<Add>(in, [&](Value x, int /*result*/) { return x - mean; }).at[0] /
            length;
  }
  const auto squares = member.template fold<Add>(
      in, [&](Value x, int /*result*/) { return (x - mean) * (x - mean); });
  const Value factor = 1 / sqrt(squares.at[0] / length + static_cast<Value>(args.eps));
  member.for_each_pack(in, [&](std::int64_t index, int count, auto values) {
    const std::int64_t column = index - member.outer() * args.tiling.length;
    const auto scale = args.scale != nullptr ? beside<T>(args.scale, column, count)
                                             : repeated<Value, Member::kSize>(1);
    const auto shift = args.shift != nullptr ? beside<T>(args.shift, column, count)
                                             : repeated<Value, Member::kSize>(0);
#pragma unroll
    for (int i = 0; i < Member::kSize; ++i) {
      values.at[i] = (values.at[i] - mean) * factor * scale.at[i] + shift.at[i];
    }
    store(static_cast<T*>(args.out) + index, count, convert_all<T>(values));
  });
}

template <typename T>
__global__ void __launch_bounds__(kBlockSize)
    row_product(const __grid_constant__ RowProductArgs args) {
  using Member = TeamMember<T, true>;
  const Member member(args.tiling);
  await_inputs();
  typename Member::Results sum{};
  member.for_each_pack(static_cast<const T*>(args.rows), [&](std::int64_t index, int count,
                                                             const auto& values) {
    const auto other = beside<T>(args.vector, index - member.outer() * args.tiling.length, count);
    // Past `count` both are zero.
#pragma unroll
    for (int i = 0; i < Member::kSize; ++i) sum.at[0] += values.at[i] * other.at[i];
  });
  sum = member.template merge<Add>(sum);
  if (member.rank() == 0 && member.has_result(0)) {
    static_cast<T*>(args.out)[member.outer()] = convert<T>(sum.at[0]);
  }
}

}  // namespace

Kernel norm_kernel(DType dtype) {
  return with_float<Kernel>(dtype, []<typename T>(T) { return address_of(normalize<T>); });
}

Kernel row_product_kernel(DType dtype) {
  return with_float<Kernel>(dtype, []<typename T>(T) { return address_of(row_product<T>); });
}

}  // namespace launcher::kernels
