#include "kernels/dispatch.hpp"
#include "kernels/thread.cuh"

namespace launcher::kernels {
namespace {

template <typename T, int kCapacity>
__global__ void __launch_bounds__(kBlockSize)
    copy_rows(const __grid_constant__ CopyArgs<kCapacity> args) {
  int mine = 0;
#pragma unroll
  for (int i = 1; i < kCapacity; ++i) {
    if (i < args.count && blockIdx.x >= args.parts[i].first_block) mine = i;
  }
  const CopyPart& part = args.parts[mine];
  std::int64_t row = thread_index() - part.first_block * kBlockSize;
  const std::int64_t column = split_off(row, part.packs_per_row) * kPackSize<T>;
  const T* from = static_cast<const T*>(part.from) + row * part.from_pitch + column;
  T* to = static_cast<T*>(part.to) + row * part.to_pitch + column;
  await_inputs();
  if (row < part.rows) store(to, part.width - column, load(from, part.width - column));
}

}  // namespace

Kernel copy_kernel(DType dtype, bool single) {
  return with_size(dtype, [&]<typename T>(T) {
    return single ? address_of(copy_rows<T, 1>) : address_of(copy_rows<T, kMaxCopyParts>);
  });
}

}  // namespace launcher::kernels
