#pragma once

#include "kernels/arithmetic.hpp"
#include "kernels/thread.cuh"

namespace launcher::kernels {

/// The value that leaves others unchanged under Add, Maximum or Minimum.
template <typename Op, typename T>
__device__ __forceinline__ T identity() {
  if constexpr (kSame<Op, Add>) {
    return 0;
  } else if constexpr (Integer<T>) {
    return kSame<Op, Maximum> ? kLowest<T> : kHighest<T>;
  } else {
    return float_of(kSame<Op, Maximum> ? 0xFF800000U : 0x7F800000U);
  }
}

/// One thread's share of an AxisTiling over elements of type T. The share follows from indices
/// alone, never from addresses or timing, so sums come out the same on every run.
template <typename T, bool kInnerIsOne>
class TeamMember {
 public:
  static constexpr int kSize = kPackSize<T>;
  /// How many separate results a thread works on.
  static constexpr int kResults = kInnerIsOne ? 1 : kSize;
  using Values = Pack<Compute<T>, kSize>;
  using Results = Pack<Compute<T>, kResults>;

  __device__ explicit TeamMember(const AxisTiling& tiling) : tiling_(tiling) {
    outer_ = thread_index() >> (tiling.across_bits + tiling.along_bits);
    const std::int64_t tile = kInnerIsOne ? 0 : split_off(outer_, tiling.tiles);
    segment_ = split_off(outer_, tiling.segments);
    const unsigned across = threadIdx.x & ((1U << tiling.across_bits) - 1);
    column_ = kInnerIsOne ? 0 : ((tile << tiling.across_bits) + across) * kSize;
    rank_ = static_cast<int>(threadIdx.x >> tiling.across_bits) & (peers() - 1);
  }

  /// False for the threads that only pad a block. They still take part in merge().
  __device__ bool active() const { return outer_ < tiling_.outer && column_ < tiling_.inner; }
  /// How many threads share this one's results, and its place among them.
  __device__ int peers() const { return 1 << tiling_.along_bits; }
  __device__ int rank() const { return rank_; }
  __device__ std::int64_t outer() const { return outer_; }
  __device__ std::int64_t segment() const { return segment_; }
  /// Whether the i-th result is within the array.
  __device__ bool has_result(int i) const { return active() && column_ + i < tiling_.inner; }
  /// Where the first result for `segment` lies in an array [outer, segments, inner].
  __device__ std::int64_t result_index(std::int64_t segment) const {
    return (outer_ * tiling_.segments.value + segment) * tiling_.inner + column_;
  }

  /// Calls visit(index, count, values) for each of this thread's packs. Several are loaded before
  /// the first is used, to hide the latency of memory.
  template <typename Visitor>
  __device__ __forceinline__ void for_each_pack(const T* in, const Visitor& visit) const {
    if (!active()) return;
    constexpr int kBatch = sizeof(T) < 4 ? 2 : 4;
    constexpr int kAlong = kInnerIsOne ? kSize : 1;
    const std::int64_t inner = kInnerIsOne ? 1 : tiling_.inner;
    const std::int64_t begin = segment_ * tiling_.segment_length;
    const std::int64_t end = min(begin + tiling_.segment_length, tiling_.length);
    const int step = peers() * kAlong;
    const auto index_of = [&](std::int64_t at) {
      return (outer_ * tiling_.length + at) * inner + column_;
    };
    const auto count_of = [&](std::int64_t at) {
      return static_cast<int>(min(kInnerIsOne ? end - at : inner - column_, std::int64_t{kSize}));
    };
#pragma unroll 1
    for (std::int64_t first = begin + rank_ * kAlong; first < end; first += kBatch * step) {
      Pack<T> packs[kBatch];  // NOLINT(modernize-avoid-c-arrays)
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const std::int64_t at = first + i * step;
        if (at < end) packs[i] = load(in + index_of(at), count_of(at));
      }
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const std::int64_t at = first + i * step;
        if (at < end) visit(index_of(at), count_of(at), convert_all<Compute<T>>(packs[i]));
      }
    }
  }

  /// Folds term(value, result's number) over the team's segment. Every thread must call it.
  template <typename Op, typename Term>
  __device__ __forceinline__ Results fold(const T* in, const Term& term) const {
    Results results = repeated<Compute<T>, kResults>(identity<Op, Compute<T>>());
    for_each_pack(in, [&](std::int64_t /*index*/, int count, const Values& values) {
#pragma unroll
      for (int i = 0; i < kSize; ++i) {
        Compute<T>& result = results.at[i % kResults];
        if (i < count) result = Op::apply(result, term(values.at[i], i % kResults));
      }
    });
    return merge<Op>(results);
  }

  /// Gives each thread the fold of its peers' results. Every thread must call it.
  template <typename Op>
  __device__ __forceinline__ Results merge(Results results) const {
    __shared__ Results exchange[kBlockSize];  // NOLINT(modernize-avoid-c-arrays)
    const unsigned team_size = 1U << (tiling_.across_bits + tiling_.along_bits);
#pragma unroll 1
    for (unsigned distance = 1U << tiling_.across_bits; distance < team_size; distance *= 2) {
      Results other;
      if (distance < 32) {
#pragma unroll
        for (int i = 0; i < kResults; ++i) {
          other.at[i] = static_cast<Compute<T>>(__shfl_xor_sync(~0U, +results.at[i], distance));
        }
      } else {
        exchange[threadIdx.x] = results;
        __syncthreads();
        other = exchange[threadIdx.x ^ distance];
        __syncthreads();
      }
#pragma unroll
      for (int i = 0; i < kResults; ++i) results.at[i] = Op::apply(results.at[i], other.at[i]);
    }
    return results;
  }

 private:
  const AxisTiling& tiling_;
  std::int64_t outer_;
  std::int64_t segment_;
  std::int64_t column_;
  int rank_;
};

}  // namespace launcher::kernels
