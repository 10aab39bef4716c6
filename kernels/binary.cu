#include "kernels/dispatch.hpp"
#include "kernels/thread.cuh"

namespace launcher::kernels {
namespace {

template <typename T>
using Values = Pack<Compute<T>, kPackSize<T>>;

template <typename T>
__device__ __forceinline__ Values<T> operand(const BinaryArgs& args, int side, std::int64_t first,
                                             std::int64_t available, bool repeats) {
  const auto* in = static_cast<const T*>(args.in[side]);
  if (in == nullptr) return repeated<Compute<T>, kPackSize<T>>(from_bytes<Compute<T>>(args.number));
  return convert_all<Compute<T>>(repeats ? repeated(in[first]) : load(in + first, available));
}

template <typename Op, typename T>
__device__ __forceinline__ void check_divisors(const BinaryArgs& args, const Values<T>& b,
                                               std::int64_t available) {
  if constexpr (kSame<Op, Div> && Integer<T>) {
    bool has_zero = false;
#pragma unroll
    for (int i = 0; i < kPackSize<T>; ++i) has_zero = has_zero || (i < available && b.at[i] == 0);
    if (has_zero) raise_alarm(args.alarm);
  }
}

template <typename Op, typename T>
__device__ __forceinline__ Pack<T> combine(const Values<T>& a, const Values<T>& b) {
  Pack<T> result;
#pragma unroll
  for (int i = 0; i < kPackSize<T>; ++i) result.at[i] = convert<T>(Op::apply(a.at[i], b.at[i]));
  return result;
}

template <typename Op, typename T>
__global__ void __launch_bounds__(kBlockSize) binary(BinaryArgs args) {
  await_inputs();
  const std::int64_t first = thread_index() * kPackSize<T>;
  const std::int64_t available = args.count - first;
  if (available <= 0) return;
  const Values<T> a = operand<T>(args, 0, first, available, false);
  const Values<T> b = operand<T>(args, 1, first, available, false);
  check_divisors<Op, T>(args, b, available);
  store(static_cast<T*>(args.out) + first, available, combine<Op, T>(a, b));
}

template <typename Op, typename T>
__global__ void __launch_bounds__(kBlockSize)
    broadcast(const __grid_constant__ BroadcastArgs args) {
  std::int64_t row = thread_index();
  const std::int64_t column = split_off(row, args.packs_per_row) * kPackSize<T>;
  std::int64_t first_a = args.repeats[0] ? 0 : column;
  std::int64_t first_b = args.repeats[1] ? 0 : column;
  std::int64_t rest = row;
#pragma unroll 1
  for (int d = 0; d < args.rank; ++d) {
    const std::int64_t index = split_off(rest, args.dimensions[d].extent);
    first_a += index * args.dimensions[d].stride[0];
    first_b += index * args.dimensions[d].stride[1];
  }
  await_inputs();
  if (row >= args.rows) return;
  const std::int64_t available = args.row.count - column;
  const Values<T> a = operand<T>(args.row, 0, first_a, available, args.repeats[0]);
  const Values<T> b = operand<T>(args.row, 1, first_b, available, args.repeats[1]);
  check_divisors<Op, T>(args.row, b, available);
  store(static_cast<T*>(args.row.out) + row * args.row.count + column, available,
        combine<Op, T>(a, b));
}

}  // namespace

Kernel binary_kernel(std::string_view op, DType dtype) {
  return with_op<Kernel>(BinaryOps{}, op, [&]<typename Op>(Op) {
    return with_type(dtype, []<typename T>(T) { return address_of(binary<Op, T>); });
  });
}

Kernel broadcast_kernel(std::string_view op, DType dtype) {
  return with_op<Kernel>(BinaryOps{}, op, [&]<typename Op>(Op) {
    return with_type(dtype, []<typename T>(T) { return address_of(broadcast<Op, T>); });
  });
}

}  // namespace launcher::kernels
