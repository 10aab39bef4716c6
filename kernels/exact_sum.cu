// Sums of integers, which are added up without wrapping so that an overflow is seen.
#include <type_traits>

#include "kernels/dispatch.hpp"
#include "kernels/team.cuh"

namespace launcher::kernels {
namespace {

/// The sum over the threads of a team that are a multiple of `stride` apart. Every thread must call
/// it. Both numbers are powers of two.
__device__ __forceinline__ ExactSum add_peers(ExactSum sum, unsigned stride, unsigned team_size) {
  __shared__ ExactSum exchange[kBlockSize];  // NOLINT(modernize-avoid-c-arrays)
#pragma unroll 1
  for (unsigned distance = stride; distance < team_size; distance *= 2) {
    exchange[threadIdx.x] = sum;
    __syncthreads();
    sum += exchange[threadIdx.x ^ distance];
    __syncthreads();
  }
  return sum;
}

template <typename T>
__device__ __forceinline__ void finish(const ExactSumArgs& args, std::int64_t index, ExactSum sum) {
  const auto narrow = static_cast<T>(sum);
  static_cast<T*>(args.out)[index] = narrow;
  if (narrow != sum) raise_alarm(args.alarm);
}

template <typename T, bool kInnerIsOne>
__global__ void __launch_bounds__(kBlockSize) exact_sum(const __grid_constant__ ExactSumArgs args) {
  using Member = TeamMember<T, kInnerIsOne>;
  // No buffer has enough bytes to overflow the narrower one, which saves registers.
  using Sum = std::conditional_t<sizeof(T) == 1, std::int64_t, ExactSum>;
  const AxisTiling& tiling = args.tiling;
  const Member member(tiling);
  await_inputs();
  auto sums = repeated<Sum, Member::kResults>(0);
  member.for_each_pack(static_cast<const T*>(args.in),
                       [&](std::int64_t /*index*/, int count, const Pack<T>& values) {
#pragma unroll
                         for (int i = 0; i < Member::kSize; ++i) {
                           if (i < count) sums.at[i % Member::kResults] += values.at[i];
                         }
                       });
#pragma unroll
  for (int i = 0; i < Member::kResults; ++i) {
    const ExactSum sum = add_peers(sums.at[i], 1U << tiling.across_bits,
                                   1U << (tiling.across_bits + tiling.along_bits));
    if (member.rank() != 0 || !member.has_result(i)) continue;
    const std::int64_t index = member.result_index(member.segment()) + i;
    if (tiling.segments.value == 1) {
      finish<T>(args, index, sum);
    } else {
      args.partials[index] = sum;
    }
  }
}

template <typename T>
__global__ void __launch_bounds__(kBlockSize)
    exact_total(const __grid_constant__ ExactSumArgs args) {
  const AxisTiling& tiling = args.tiling;
  const std::int64_t segments = tiling.segments.value;
  const std::int64_t result = thread_index() / kWarpSize;
  const std::int64_t rank = thread_index() % kWarpSize;
  const std::int64_t outer = result / tiling.inner;
  const bool active = outer < tiling.outer;
  await_inputs();
  ExactSum sum = 0;
  for (std::int64_t segment = rank; active && segment < segments; segment += kWarpSize) {
    sum += args.partials[(outer * segments + segment) * tiling.inner + result % tiling.inner];
  }
  sum = add_peers(sum, 1, kWarpSize);
  if (active && rank == 0) finish<T>(args, result, sum);
}

}  // namespace

Kernel exact_sum_kernel(DType dtype, bool inner_is_one) {
  return with_type(dtype, [&]<typename T>(T) -> Kernel {
    if constexpr (Integer<T>) {
      return address_of(inner_is_one ? exact_sum<T, true> : exact_sum<T, false>);
    } else {
      return nullptr;
    }
  });
}

Kernel exact_total_kernel(DType dtype) {
  return with_type(dtype, []<typename T>(T) -> Kernel {
    if constexpr (Integer<T>) {
      return address_of(exact_total<T>);
    } else {
      return nullptr;
    }
  });
}

}  // namespace launcher::kernels
