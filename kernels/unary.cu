#include "kernels/dispatch.hpp"
#include "kernels/formulas.hpp"
#include "kernels/thread.cuh"

namespace launcher::kernels {
namespace {

template <typename Op, typename T>
__global__ void __launch_bounds__(kBlockSize) unary(UnaryArgs args) {
  await_inputs();
  const std::int64_t first = thread_index() * kPackSize<T>;
  const std::int64_t available = args.count - first;
  if (available <= 0) return;
  auto values = convert_all<Compute<T>>(load(static_cast<const T*>(args.in) + first, available));
#pragma unroll
  for (auto& value : values.at) value = Op::apply(value);
  store(static_cast<T*>(args.out) + first, available, convert_all<T>(values));
}

template <typename From, typename To>
__global__ void __launch_bounds__(kBlockSize) cast(UnaryArgs args) {
  constexpr int kSize = sizeof(From) > sizeof(To) ? kPackSize<From> : kPackSize<To>;
  await_inputs();
  const std::int64_t first = thread_index() * kSize;
  const std::int64_t available = args.count - first;
  if (available <= 0) return;
  const auto values = load<From, kSize>(static_cast<const From*>(args.in) + first, available);
  store(static_cast<To*>(args.out) + first, available, convert_all<To>(values));
}

}  // namespace

Kernel unary_kernel(std::string_view op, DType dtype) {
  return with_op<Kernel>(PlainUnaryOps{}, op, [&]<typename Op>(Op) {
    return with_type(dtype, []<typename T>(T) -> Kernel {
      if constexpr (Takes<Op, T>) {
        return address_of(unary<Op, T>);
      } else {
        return nullptr;
      }
    });
  });
}

Kernel cast_kernel(DType from, DType to) {
  return with_type(from, [&]<typename From>(From) {
    return with_type(to, []<typename To>(To) { return address_of(cast<From, To>); });
  });
}

}  // namespace launcher::kernels
