#include <algorithm>
#include <cstdint>

#include "torch/compat/cuda/copy_many.hpp"

namespace launcher::pytorch::gpu {
namespace {

constexpr unsigned kThreads = 256;
constexpr std::size_t kBytesABlock = 16384;
constexpr std::size_t kMostBlocks = 64;
// Past this, a copy is worth a launch of its own.
constexpr std::size_t kMaxBatchedBytes = std::size_t{4} << 20U;
// A kernel's parameters hold the table, and a launch takes longer with more of them.
constexpr std::size_t kFew = 8;
constexpr std::size_t kMany = 160;

template <std::size_t Count>
struct Table {
  Copy copies[Count];  // NOLINT(*-avoid-c-arrays): device code reads it.
};

template <typename Word>
__device__ void move(const Copy& copy, std::size_t i) {
  static_cast<Word*>(copy.to)[i] =
      copy.from != nullptr ? static_cast<const Word*>(copy.from)[i] : Word{};
}

template <typename Word>
__device__ void copy_as(const Copy& copy) {
  const std::size_t first = (blockIdx.x * kThreads) + threadIdx.x;
  const std::size_t words = copy.size_bytes / sizeof(Word);
  for (std::size_t i = first; i < words; i += std::size_t{gridDim.x} * kThreads)
    move<Word>(copy, i);
  if (const std::size_t i = (words * sizeof(Word)) + first; i < copy.size_bytes)
    move<char>(copy, i);
}

__device__ void copy_one(const Copy& copy) {
  const auto bits =
      reinterpret_cast<std::uintptr_t>(copy.to) | reinterpret_cast<std::uintptr_t>(copy.from);
  if (bits % sizeof(uint4) == 0) {
    copy_as<uint4>(copy);
  } else if (bits % sizeof(unsigned) == 0) {
    copy_as<unsigned>(copy);
  } else {
    copy_as<char>(copy);
  }
}

template <std::size_t Count>
__global__ void copy_each(const __grid_constant__ Table<Count> table) {
  copy_one(table.copies[blockIdx.y]);
}

// It has one block.
__global__ void copy_one_by_one(const __grid_constant__ Table<kMostInTurn> table, unsigned count) {
  for (unsigned i = 0; i < count; ++i) {
    copy_one(table.copies[i]);
    __syncthreads();
  }
}

template <std::size_t Count>
cudaError_t enqueue_in_tables(std::span<const Copy> copies, cudaStream_t stream) {
  cudaError_t status = cudaSuccess;
  for (auto next = copies.begin(); next != copies.end() && status == cudaSuccess;) {
    Table<Count> table;
    unsigned count = 0;
    std::size_t blocks = 1;
    for (; next != copies.end() && count < Count && status == cudaSuccess; ++next) {
      if (next->size_bytes > kMaxBatchedBytes && next->from != nullptr) {
        status = cudaMemcpyAsync(next->to, next->from, next->size_bytes, cudaMemcpyDefault, stream);
        continue;
      }
      table.copies[count++] = *next;
      blocks = std::clamp(next->size_bytes / kBytesABlock, blocks, kMostBlocks);
    }
    if (count == 0 || status != cudaSuccess) continue;
    copy_each<<<dim3(static_cast<unsigned>(blocks), count), kThreads, 0, stream>>>(table);
    status = cudaGetLastError();
  }
  return status;
}

struct Words {
  std::uint64_t at[kMostWords];  // NOLINT(*-avoid-c-arrays): device code reads it.
};

__global__ void write_each(std::uint64_t* to, const __grid_constant__ Words words) {
  to[threadIdx.x] = words.at[threadIdx.x];
}

}  // namespace

cudaError_t enqueue_words(void* to, std::span<const std::uint64_t> words, cudaStream_t stream) {
  Words given{};
  std::ranges::copy(words, given.at);
  write_each<<<1, static_cast<unsigned>(words.size()), 0, stream>>>(static_cast<std::uint64_t*>(to),
                                                                    given);
  return cudaGetLastError();
}

cudaError_t enqueue_in_turn(std::span<const Copy> copies, cudaStream_t stream) {
  Table<kMostInTurn> table;
  std::ranges::copy(copies, table.copies);
  copy_one_by_one<<<1, kThreads, 0, stream>>>(table, static_cast<unsigned>(copies.size()));
  return cudaGetLastError();
}

cudaError_t enqueue_copies(std::span<const Copy> copies, cudaStream_t stream) {
  return copies.size() <= kFew ? enqueue_in_tables<kFew>(copies, stream)
                               : enqueue_in_tables<kMany>(copies, stream);
}

}  // namespace launcher::pytorch::gpu
