// One kernel for what PyTorch's optimizers do in up to nine. It rounds wherever one of those ends.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "torch/compat/cuda/update_many.hpp"

namespace launcher::pytorch::gpu {
namespace {

constexpr unsigned kThreads = 256;
constexpr unsigned kElementsAThread = 4;
constexpr std::int64_t kElementsABlock = std::int64_t{kThreads} * kElementsAThread;
// A kernel's parameters hold the table, and a launch takes longer with more of them.
constexpr std::size_t kFew = 16;
constexpr std::size_t kMany = 84;

template <std::size_t Count>
struct Table {
  // NOLINTBEGIN(*-avoid-c-arrays): device code reads them.
  Updated tensors[Count];
  /// One past each tensor's last block.
  unsigned ends[Count];
  // NOLINTEND(*-avoid-c-arrays)
  unsigned count;
};

struct Numbers {
  float step, decay, gain, memory, square_gain, correction, eps;
};

struct Element {
  float parameter, gradient, first, second;
};

__device__ Numbers narrow(const UpdateNumbers& wide) {
  const auto to = [](double number) { return static_cast<float>(number); };
  return {to(wide.step),        to(wide.decay),      to(wide.gain), to(wide.memory),
          to(wide.square_gain), to(wide.correction), to(wide.eps)};
}

template <typename T>
__device__ void advance(const UpdateRule& rule, const Numbers& n, Element& x) {
  const auto stored = [](float value) { return static_cast<float>(static_cast<T>(value)); };
  if (rule.decays && rule.is_decoupled) x.parameter = stored(__fmul_rn(x.parameter, n.decay));
  if (rule.decays && !rule.is_decoupled)
    x.gradient = stored(fmaf(n.decay, x.parameter, x.gradient));
  float change = x.gradient;
  if (rule.is_adam) {
    const float gap = x.gradient - x.first;
    x.first = stored(fabsf(n.gain) < 0.5F ? fmaf(n.gain, gap, x.first)
                                          : fmaf(-gap, 1 - n.gain, x.gradient));
    x.second = stored(__fmul_rn(x.second, n.memory));
    x.second = stored(n.square_gain == 1
                          ? fmaf(x.gradient, x.gradient, x.second)
                          : fmaf(n.square_gain, __fmul_rn(x.gradient, x.gradient), x.second));
    const float spread = stored(__fdiv_rn(stored(__fsqrt_rn(x.second)), n.correction));
    change = __fdiv_rn(x.first, stored(spread + n.eps));
  } else if (rule.has_momentum) {
    x.first = stored(fmaf(n.gain, x.gradient, stored(__fmul_rn(x.first, n.memory))));
    change = rule.is_nesterov ? stored(fmaf(n.memory, x.first, x.gradient)) : x.first;
  }
  x.parameter = fmaf(n.step, change, x.parameter);
}

template <typename T, std::size_t Count>
__global__ void update_each(const __grid_constant__ Table<Count> table, UpdateRule rule,
                            const __grid_constant__ UpdateNumbers numbers,
                            const UpdateNumbers* late) {
  unsigned low = 0;
  for (unsigned high = table.count - 1; low < high;) {
    const unsigned middle = (low + high) / 2;
    blockIdx.x < table.ends[middle] ? high = middle : low = middle + 1;
  }
  const Updated& tensor = table.tensors[low];
  const std::int64_t start =
      ((blockIdx.x - (low == 0 ? 0 : table.ends[low - 1])) * kElementsABlock) + threadIdx.x;
  const Numbers n = narrow(late != nullptr ? *late : numbers);
  Element elements[kElementsAThread];  // NOLINT(*-avoid-c-arrays)
#pragma unroll
  for (unsigned k = 0; k < kElementsAThread; ++k) {
    const std::int64_t i = start + (std::int64_t{k} * kThreads);
    const auto load = [&](const void* array) {
      return array != nullptr && i < tensor.count
                 ? static_cast<float>(static_cast<const T*>(array)[i])
                 : 0.0F;
    };
    elements[k] = {load(tensor.parameter), load(tensor.gradient), load(tensor.first),
                   load(tensor.second)};
  }
#pragma unroll
  for (unsigned k = 0; k < kElementsAThread; ++k) {
    const std::int64_t i = start + (std::int64_t{k} * kThreads);
    if (i >= tensor.count) return;
    advance<T>(rule, n, elements[k]);
    const auto store = [&](void* array, float value) {
      if (array != nullptr) static_cast<T*>(array)[i] = static_cast<T>(value);
    };
    store(tensor.parameter, elements[k].parameter);
    store(tensor.first, elements[k].first);
    store(tensor.second, elements[k].second);
  }
}

template <typename T, std::size_t Count>
cudaError_t enqueue_in_tables(const UpdateRule& rule, const UpdateNumbers& numbers,
                              const UpdateNumbers* late, std::span<const Updated> tensors,
                              cudaStream_t stream) {
  cudaError_t status = cudaSuccess;
  for (auto next = tensors.begin(); next != tensors.end() && status == cudaSuccess;) {
    Table<Count> table{};
    unsigned blocks = 0;
    for (; next != tensors.end() && table.count < Count; ++next) {
      blocks += static_cast<unsigned>((next->count + kElementsABlock - 1) / kElementsABlock);
      table.tensors[table.count] = *next;
      table.ends[table.count++] = blocks;
    }
    if (blocks == 0) continue;
    update_each<T><<<blocks, kThreads, 0, stream>>>(table, rule, numbers, late);
    status = cudaGetLastError();
  }
  return status;
}

}  // namespace

cudaError_t enqueue_update(Precision precision, const UpdateRule& rule,
                           const UpdateNumbers& numbers, const UpdateNumbers* late,
                           std::span<const Updated> tensors, cudaStream_t stream) {
  const auto as = [&]<typename T>(T /*type*/) {
    return tensors.size() <= kFew
               ? enqueue_in_tables<T, kFew>(rule, numbers, late, tensors, stream)
               : enqueue_in_tables<T, kMany>(rule, numbers, late, tensors, stream);
  };
  if (precision == Precision::kFloat32) return as(0.0F);
  return precision == Precision::kFloat16 ? as(__half()) : as(__nv_bfloat16());
}

}  // namespace launcher::pytorch::gpu
