#include "kernels/dispatch.hpp"
#include "kernels/team.cuh"

namespace launcher::kernels {
namespace {

template <typename Op, typename From, typename To, bool kInnerIsOne>
__global__ void __launch_bounds__(kBlockSize) reduce(const __grid_constant__ ReduceArgs args) {
  using Value = Compute<From>;
  const TeamMember<From, kInnerIsOne> member(args.tiling);
  await_inputs();
  const auto results = member.template fold<Op>(static_cast<const From*>(args.in),
                                                [](Value value, int /*result*/) { return value; });
  if (member.rank() != 0) return;
  To* out = static_cast<To*>(args.out) + member.result_index(member.segment());
#pragma unroll
  for (int i = 0; i < member.kResults; ++i) {
    Value result = results.at[i];
    if constexpr (Real<Value> && kSame<Op, Add>) result /= static_cast<Value>(args.divisor);
    if (member.has_result(i)) out[i] = convert<To>(result);
  }
}

template <typename From, typename To>
Kernel choose(Reducer reducer, bool inner_is_one) {
  if (reducer == Reducer::kSum) {
    if constexpr (Integer<From>) {
      return nullptr;
    } else {
      return address_of(inner_is_one ? reduce<Add, From, To, true> : reduce<Add, From, To, false>);
    }
  }
  if (reducer == Reducer::kMin) {
    return address_of(inner_is_one ? reduce<Minimum, From, To, true>
                                   : reduce<Minimum, From, To, false>);
  }
  return address_of(inner_is_one ? reduce<Maximum, From, To, true>
                                 : reduce<Maximum, From, To, false>);
}

}  // namespace

Kernel reduce_kernel(Reducer reducer, DType from, DType to, bool inner_is_one) {
  return with_type(from, [&]<typename From>(From) {
    return with_type(to, [&]<typename To>(To) -> Kernel {
      if constexpr (kSame<From, To> || kSame<Compute<From>, To> || kSame<From, Compute<To>>) {
        return choose<From, To>(reducer, inner_is_one);
      } else {
        return nullptr;
      }
    });
  });
}

}  // namespace launcher::kernels
