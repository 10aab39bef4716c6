#pragma once

// A small product of matrices, with pointwise work as its epilogue. Only NVRTC compiles it.
//
// It is built for latency: factors go from memory straight to registers, a block's threads split
// the sum among them, and what no earlier task writes is fetched before the previous kernel ends.
// src/codegen/product_source.cpp writes the description `P`, and tiling.hpp explains its numbers.

#include "kernels/fused.cuh"

namespace launcher::kernels {

/// The way in which a factor's elements are neighbours, so that one instruction loads several.
enum class Packing : unsigned char { kNone, kAlongDepth, kAcross, kWindow };

constexpr int kProductThreads = 256;

/// Where a row's or a column's terms are.
template <typename Factor>
struct Line {
  static constexpr bool kHasWindow = Factor::kPacking == Packing::kWindow;

  unsigned start;
  /// In a window: a bit for each tap that is inside the image.
  unsigned long long taps;

  template <typename Arguments>
  __device__ __forceinline__ void locate(const Arguments& a, unsigned batch, unsigned line) {
    start = Factor::offset(a, batch, line);
    if constexpr (kHasWindow) {
      using Down = typename Factor::Down;
      using Across = typename Factor::Across;
      const auto is_inside = []<typename Axis>(Axis, unsigned first, unsigned tap) {
        return first + (tap * Axis::kDilation) < Axis::kPixels;
      };
      unsigned long long row = 0;
#pragma unroll
      for (unsigned tap = 0; tap < Across::kTaps; ++tap) {
        if (is_inside(Across{}, Across::start(line), tap)) row |= 1ULL << tap;
      }
      taps = 0;
#pragma unroll
      for (unsigned tap = 0; tap < Down::kTaps; ++tap) {
        if (is_inside(Down{}, Down::start(line), tap)) taps |= row << (tap * Across::kTaps);
      }
    }
  }

  [[nodiscard]] __device__ __forceinline__ bool has(unsigned term) const {
    if constexpr (kHasWindow) {
      constexpr unsigned kTaps = Factor::Down::kTaps * Factor::Across::kTaps;
      if constexpr (kTaps <= 32) return (static_cast<unsigned>(taps) & (1U << term % kTaps)) != 0;
      return (taps & (1ULL << term % kTaps)) != 0;
    }
    return true;
  }

  [[nodiscard]] __device__ __forceinline__ unsigned offset(unsigned term) const {
    if constexpr (kHasWindow) {
      using Down = typename Factor::Down;
      using Across = typename Factor::Across;
      const unsigned rest = term / Across::kTaps;
      return start + ((term % Across::kTaps * (Across::kDilation * Across::kStep)) +
                      (rest % Down::kTaps * (Down::kDilation * Down::kStep)) +
                      (rest / Down::kTaps * Factor::kStep));
    }
    return start + (term * Factor::kStep);
  }
};

/// For each of a thread's rows or columns, 16 bytes of consecutive terms of the sum.
template <typename P, typename Factor, int kLines>
struct Patch {
  using T = typename P::Element;
  static constexpr int kTerms = 16 / sizeof(T);
  static constexpr int kWidth = kLines < kTerms ? kLines : kTerms;

  Lanes<T, kTerms> lines[kLines];

  static __device__ __forceinline__ bool is_aligned(const T* base) {
    return Factor::kPacking == Packing::kNone || Line<Factor>::kHasWindow ||
           Lanes<T, kTerms>::is_aligned(base);
  }

  __device__ __forceinline__ void load(const T* base, const Line<Factor>* places, unsigned first) {
    constexpr bool kIsWhole = P::kDepth % (P::kDepthThreads * kTerms) == 0;
    if constexpr (Factor::kPacking == Packing::kAlongDepth) {
#pragma unroll
      for (int line = 0; line < kLines; ++line) {
        lines[line] = {};
        if (kIsWhole || first < P::kDepth) lines[line].load(base + places[line].start + first);
      }
    } else {
      constexpr int kRun = Factor::kPacking == Packing::kAcross ? kWidth : 1;
#pragma unroll
      for (int term = 0; term < kTerms; ++term) {
#pragma unroll
        for (int line = 0; line < kLines; line += kRun) {
          Lanes<T, kRun> run{};
          if ((kIsWhole || first + term < P::kDepth) && places[line].has(first + term)) {
            run.load(base + places[line].offset(first + term));
          }
#pragma unroll
          for (int i = 0; i < kRun; ++i) lines[line + i].at[term] = run.at[i];
        }
      }
    }
  }

  /// Lines past the end repeat the last ones, and their sums are dropped.
  static __device__ __forceinline__ void locate(const typename P::Arguments& a,
                                                Line<Factor>* places, unsigned batch,
                                                unsigned first, unsigned count) {
    constexpr int kRun = Factor::kPacking == Packing::kAcross ? kWidth : 1;
#pragma unroll
    for (int line = 0; line < kLines; line += kRun) {
      places[line].locate(a, batch, min(first + line, count - kRun));
    }
  }
};

/// The bits that a tensor core takes for one of a line's four words.
template <typename T, int kTerms>
__device__ __forceinline__ unsigned word_of(const Lanes<T, kTerms>& line, int word) {
  if constexpr (Half<T>) {
    return line.at[2 * word].bits | (static_cast<unsigned>(line.at[(2 * word) + 1].bits) << 16U);
  } else {
    unsigned rounded = 0;
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(line.at[word]));
    return rounded;
  }
}

#define LAUNCHER_MMA(shape, type)                                                             \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type                                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                  \
      : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])                        \
      : "r"(word_of(first, word)), "r"(word_of(second, word)), "r"(word_of(first, word + 1)), \
        "r"(word_of(second, word + 1)), "r"(word_of(column, word)),                           \
        "r"(word_of(column, word + 1)))

/// The order of a sum's terms is free, so each lane gives the ones that it could load at once.
template <typename T, int kTerms>
__device__ __forceinline__ void multiply_in_warp(float* upper, float* lower,
                                                 const Lanes<T, kTerms>& first,
                                                 const Lanes<T, kTerms>& second,
                                                 const Lanes<T, kTerms>& column) {
#pragma unroll
  for (int word = 0; word < 4; word += 2) {
    if constexpr (kSame<T, Float16>) {
      LAUNCHER_MMA("m16n8k16", "f16");
    } else if constexpr (kSame<T, BFloat16>) {
      LAUNCHER_MMA("m16n8k16", "bf16");
    } else {
      LAUNCHER_MMA("m16n8k8", "tf32");
    }
  }
}

#undef LAUNCHER_MMA

/// One thread's share of a tile.
template <typename P>
class Share {
 public:
  using T = typename P::Element;
  using Rows = Patch<P, typename P::A, P::kRows>;
  using Columns = Patch<P, typename P::B, P::kColumns>;

  static constexpr int kTileRows = P::kRowThreads * P::kRows;
  static constexpr int kTileColumns = P::kColumnThreads * P::kColumns;
  static constexpr int kDepthLanes =
      P::kUsesTensorCores
          ? 4
          : (P::kDepthThreads * P::kColumnLanes < 32 ? P::kDepthThreads : 32 / P::kColumnLanes);
  /// How many warps have a part of each sum.
  static constexpr int kParts = P::kDepthThreads / kDepthLanes;
  using Sums = float[kParts][P::kProducts][kTileRows][kTileColumns + 1];

  __device__ __forceinline__ Share() {
    const unsigned thread = threadIdx.x;
    if constexpr (P::kUsesTensorCores) {
      constexpr unsigned kAcross = P::kColumnThreads / 8;
      const unsigned warp = thread / 32;
      depth_ = (warp % kParts * 4) + (thread % 4);
      column_ = (warp / kParts % kAcross * 8) + (thread % 32 / 4);
      row_ = (warp / kParts / kAcross * 8) + (thread % 32 / 4);
    } else {
      constexpr unsigned kAcross = P::kColumnThreads / P::kColumnLanes;
      const unsigned rest = thread / (P::kColumnLanes * P::kDepthThreads);
      depth_ = thread / P::kColumnLanes % P::kDepthThreads;
      column_ = (rest % kAcross * P::kColumnLanes) + (thread % P::kColumnLanes);
      row_ = rest / kAcross;
    }
  }

  /// `await` is called once, before anything is read that an earlier task may write.
  template <typename Await>
  __device__ __forceinline__ void multiply(const typename P::Arguments& a, unsigned batch,
                                           unsigned first_row, unsigned first_column,
                                           const Await& await) {
    constexpr int kStride = P::kDepthThreads * Rows::kTerms;
    constexpr int kRounds = (P::kDepth + kStride - 1) / kStride;
    constexpr int kHeld = kRounds < P::kRoundsAtOnce ? kRounds : P::kRoundsAtOnce;
    Line<typename P::A> row_starts[P::kRows];
    Line<typename P::B> column_starts[P::kColumns];
    Rows::locate(a, row_starts, batch, first_row + (row_ * P::kRows), a.rows);
    Columns::locate(a, column_starts, batch, first_column + (column_ * P::kColumns), P::kWidth);
    const unsigned first = depth_ * Rows::kTerms;
    const auto load_columns = [&](Columns* columns, int round) {
#pragma unroll
      for (int product = 0; product < P::kProducts; ++product) {
        columns[product].load(P::b(a, product), column_starts, first + (round * kStride));
      }
    };
    const auto add_round = [&](const Columns* columns, int round) {
      Rows rows;
      rows.load(P::a(a), row_starts, first + (round * kStride));
      add(rows, columns);
    };

    if (!P::kFetchesEarly) await();
    Columns held[kHeld][P::kProducts];
#pragma unroll
    for (int round = 0; round < kHeld; ++round) load_columns(held[round], round);
    if (P::kFetchesEarly) await();
#pragma unroll
    for (int round = 0; round < kHeld; ++round) add_round(held[round], round);
#pragma unroll kHeld
    for (int round = kHeld; round < kRounds; ++round) {
      Columns columns[P::kProducts];
      load_columns(columns, round);
      add_round(columns, round);
    }
  }

  __device__ __forceinline__ void publish(Sums& sums) {
    auto& part = sums[depth_ / kDepthLanes];
    if constexpr (P::kUsesTensorCores) {
      const unsigned first_column = (column_ / 8 * 8) + (threadIdx.x % 4 * 2);
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        const int column = ((first_column + (i % 2)) * P::kColumns) + (i / 2 % P::kColumns);
        const int row = (row_ * P::kRows) + (i / 2 / P::kColumns % P::kRows);
        const int product = i / (2 * P::kColumns * P::kRows);
        if (product < P::kProducts) part[product][row][column] = values_[i];
      }
    } else {
      unsigned first = 0;
      bool is_owner = true;
      fold<kDepthLanes / 2, kCount>(first, is_owner);
#pragma unroll
      for (int i = 0; i < (kCount + kDepthLanes - 1) / kDepthLanes; ++i) {
        const unsigned at = first + i;
        const unsigned product = at / (P::kColumns * P::kRows);
        if (!is_owner || product >= P::kProducts) continue;
        part[product][(row_ * P::kRows) + (at / P::kColumns % P::kRows)]
            [(column_ * P::kColumns) + (at % P::kColumns)] = values_[i];
      }
    }
  }

 private:
  static constexpr int kEach = P::kUsesTensorCores ? 2 : 1;
  // A power of two, so that it can be halved.
  static constexpr int kCount =
      (P::kProducts == 3 ? 4 : P::kProducts) * P::kRows * P::kColumns * kEach;

  __device__ __forceinline__ void add(const Rows& rows, const Columns* columns) {
#pragma unroll
    for (int i = 0; i < P::kProducts * P::kRows * P::kColumns; ++i) {
      const int row = i / P::kColumns % P::kRows;
      const auto& column = columns[i / (P::kColumns * P::kRows)].lines[i % P::kColumns];
      if constexpr (P::kUsesTensorCores) {
        if (row % 2 != 0) continue;
        multiply_in_warp(&values_[2 * i], &values_[2 * (i + P::kColumns)], rows.lines[row],
                         rows.lines[row + 1], column);
      } else {
#pragma unroll
        for (int term = 0; term < Rows::kTerms; ++term) {
          values_[i] = fmaf(convert<float>(rows.lines[row].at[term]),
                            convert<float>(column.at[term]), values_[i]);
        }
      }
    }
  }

  // Two lanes each give the other half of their values, and keep the sums of the rest.
  template <int kDistance, int kLeft>
  __device__ __forceinline__ void fold(unsigned& first, bool& is_owner) {
    if constexpr (kDistance != 0) {
      constexpr int kHalf = kLeft / 2;
      constexpr int kMask = kDistance * P::kColumnLanes;
      const bool is_upper = (depth_ & kDistance) != 0;
#pragma unroll
      for (int i = 0; i < kHalf; ++i) {
        const float given = is_upper ? values_[i] : values_[i + kHalf];
        const float kept = is_upper ? values_[i + kHalf] : values_[i];
        values_[i] = kept + __shfl_xor_sync(~0U, given, kMask);
      }
      if constexpr (kHalf == 0) {
        values_[0] += __shfl_xor_sync(~0U, values_[0], kMask);
        is_owner = is_owner && !is_upper;
      }
      first += is_upper ? kHalf : 0;
      fold<kDistance / 2, kHalf == 0 ? 1 : kHalf>(first, is_owner);
    }
  }

  float values_[kCount] = {};
  // Its place among the block's threads.
  unsigned depth_;
  unsigned row_;
  unsigned column_;
};

/// For factors whose addresses rule out loading several elements at once. A reference to the
/// arguments would have every thread copy them, also where this is not called.
template <typename P, typename Sums>
__device__ __noinline__ void multiply_slowly(const typename P::Arguments given, unsigned batch,
                                             unsigned first_row, unsigned first_column, int product,
                                             Sums& sums) {
  const typename P::Element* a = P::a(given);
  const typename P::Element* b = P::b(given, product);
  using Own = Share<P>;
#pragma unroll 1
  for (unsigned at = threadIdx.x; at < Own::kTileRows * Own::kTileColumns; at += kProductThreads) {
    const unsigned row = at / Own::kTileColumns;
    const unsigned column = at % Own::kTileColumns;
    Line<typename P::A> left;
    Line<typename P::B> right;
    left.locate(given, batch, min(first_row + row, given.rows - 1));
    right.locate(given, batch, min(first_column + column, P::kWidth - 1));
    float sum = 0;
#pragma unroll 1
    for (unsigned term = 0; term < P::kDepth; ++term) {
      const float value = left.has(term) ? convert<float>(a[left.offset(term)]) : 0;
      sum = fmaf(value, convert<float>(b[right.offset(term)]), sum);
    }
    for (int part = 0; part < Own::kParts; ++part) {
      sums[part][product][row][column] = part == 0 ? sum : 0;
    }
  }
}

template <typename P>
__device__ __forceinline__ void run_product(const typename P::Arguments& a) {
  using Own = Share<P>;
  constexpr unsigned kPoints = Own::kTileRows * Own::kTileColumns;
  constexpr int kEach = (kPoints + kProductThreads - 1) / kProductThreads;
  // With few points a thread, the epilogue's inputs arrive while the product is computed.
  constexpr bool kLoadsAhead = kEach <= 2;
  constexpr unsigned kTilesAcross = (P::kWidth + Own::kTileColumns - 1) / Own::kTileColumns;
  const unsigned tiles_down = (a.rows + Own::kTileRows - 1) / Own::kTileRows;
  const unsigned first_column = blockIdx.x % kTilesAcross * Own::kTileColumns;
  const unsigned rest = blockIdx.x / kTilesAcross;
  const unsigned batch = P::kIsBatched ? rest / tiles_down : 0;
  const unsigned first_row = (rest - (batch * tiles_down)) * Own::kTileRows;
  const auto for_each_point = [&](const auto& work) {
#pragma unroll(kLoadsAhead ? kEach : 2)
    for (int i = 0; i < kEach; ++i) {
      const unsigned at = (i * kProductThreads) + threadIdx.x;
      const unsigned row =
          first_row + (P::kStoresByColumn ? at % Own::kTileRows : at / Own::kTileColumns);
      const unsigned column =
          first_column + (P::kStoresByColumn ? at / Own::kTileRows : at % Own::kTileColumns);
      if (at < kPoints && row < a.rows && column < P::kWidth) work(i, row, column);
    }
  };

  typename P::Inputs ahead[kLoadsAhead ? kEach : 1];
  const auto await = [&] {
    if constexpr (kLoadsAhead) {
      for_each_point([&](int i, unsigned row, unsigned column) {
        P::load_constants(a, batch, row, column, ahead[i]);
      });
    }
    await_inputs_before_next();
    if constexpr (kLoadsAhead) {
      for_each_point([&](int i, unsigned row, unsigned column) {
        P::load_others(a, batch, row, column, ahead[i]);
      });
    }
  };

  __shared__ typename Own::Sums sums;
  bool is_aligned = Own::Rows::is_aligned(P::a(a));
#pragma unroll
  for (int i = 0; i < P::kProducts; ++i) is_aligned &= Own::Columns::is_aligned(P::b(a, i));
  if (is_aligned) {
    Own share;
    share.multiply(a, batch, first_row, first_column, await);
    share.publish(sums);
  } else {
    await();
#pragma unroll
    for (int i = 0; i < P::kProducts; ++i) {
      multiply_slowly<P>(a, batch, first_row, first_column, i, sums);
    }
  }
  __syncthreads();

  for_each_point([&](int i, unsigned row, unsigned column) {
    auto& inputs = ahead[kLoadsAhead ? i : 0];
    if constexpr (!kLoadsAhead) {
      P::load_constants(a, batch, row, column, inputs);
      P::load_others(a, batch, row, column, inputs);
    }
    float totals[P::kProducts];
#pragma unroll
    for (int product = 0; product < P::kProducts; ++product) {
      totals[product] = sums[0][product][row - first_row][column - first_column];
#pragma unroll
      for (int part = 1; part < Own::kParts; ++part) {
        totals[product] += sums[part][product][row - first_row][column - first_column];
      }
    }
    P::finish(a, batch, row, column, inputs, totals);
  });
}

}  // namespace launcher::kernels
