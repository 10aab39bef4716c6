#include "kernels/dispatch.hpp"
#include "kernels/random.hpp"
#include "kernels/thread.cuh"

namespace launcher::kernels {
namespace {

template <typename T>
__global__ void __launch_bounds__(kBlockSize) fill(FillArgs args) {
  await_inputs();
  const std::int64_t first = thread_index() * kPackSize<T>;
  if (first >= args.count) return;
  store(static_cast<T*>(args.out) + first, args.count - first, repeated(from_bytes<T>(args.value)));
}

template <typename T>
__global__ void __launch_bounds__(kBlockSize) fill_normal(RandomArgs args) {
  constexpr int kSize = kPackSize<T> < 4 ? kPackSize<T> : 4;
  await_inputs();
  const std::int64_t first = thread_index() * 4;
  if (first >= args.count) return;
  const Four<T> values = normals<T>(args.seed, thread_index(), args.scale);
#pragma unroll
  for (int done = 0; done < 4; done += kSize) {
    Pack<T, kSize> pack;
#pragma unroll
    for (int i = 0; i < kSize; ++i) pack.at[i] = values.at[done + i];
    store(static_cast<T*>(args.out) + first + done, args.count - first - done, pack);
  }
}

}  // namespace

Kernel fill_kernel(DType dtype) {
  return with_size(dtype, []<typename T>(T) { return address_of(fill<T>); });
}

Kernel random_kernel(DType dtype) {
  return with_type(dtype, []<typename T>(T) -> Kernel {
    if constexpr (Integer<T>) {
      return nullptr;
    } else {
      return address_of(fill_normal<T>);
    }
  });
}

}  // namespace launcher::kernels
