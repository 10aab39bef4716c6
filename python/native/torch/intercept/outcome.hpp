#pragma once

#include <c10/util/FunctionRef.h>

#include "torch/operators/traits.hpp"

namespace launcher::pytorch {

/// One of the values that an operator returns, with lists spread out.
struct Answer {
  /// A tensor of its own, if `allocator` is set.
  Layout layout;
  std::size_t size_bytes = 0;
  c10::Device device = c10::kCPU;
  c10::Allocator* allocator = nullptr;
  /// Or the argument at this position, if it is not negative. Or else the constant.
  std::int32_t argument = -1;
  c10::IValue constant;
};

/// What an operator gives for arguments of certain layouts, whatever their values.
struct Outcome {
  /// Runs `kernel`, which replaces the operator's arguments on the stack with its results.
  static Outcome observe(const Traits& traits, Stack& stack, bool is_on_gpu,
                         c10::function_ref<void()> kernel);

  /// Sets `can_wait` to false if the results are so large that the memory may run out.
  void weigh();

  /// The call may be answered now and run later. Otherwise the rest means nothing.
  bool can_wait = true;
  /// It may also be captured in a CUDA graph.
  bool can_be_captured = true;
  c10::SmallVector<Answer, 1> answers;
  /// For each returned value, the length of its list, or -1.
  c10::SmallVector<std::int32_t, 4> lengths;
  /// The arguments whose versions the kernel itself advances.
  std::vector<Position> bumped;
};

}  // namespace launcher::pytorch
