#pragma once

#include <c10/core/Stream.h>

#include <atomic>

#include "torch/compat/settings.hpp"
#include "torch/intercept/outcome.hpp"
#include "torch/operators/key.hpp"

namespace launcher::pytorch {

/// A call of an operator that has been answered and has not run yet.
///
/// It holds storages and layouts, not tensors: a tensor's layout may change meanwhile, dropping one
/// may need the GIL, and another owner would make autograd copy a gradient.
struct Deferred {
  struct Input {
    Position position;
    c10::Storage storage;
    Layout layout;
  };

  /// Takes the arguments off the stack, and puts there results that have no memory yet.
  void take(const Traits& op, const Outcome& known, Stack& stack, bool is_on_gpu);
  /// Puts the tensors back among the arguments. Call it under with_kernels_only().
  void assemble();
  /// Gives the outputs the memory of the operator's results, which have replaced the arguments.
  void deliver();
  /// For a call that will never run: using one of its outputs then raises an error.
  void abandon(const std::string& reason);
  void clear();

  const Traits* traits = nullptr;
  const Outcome* outcome = nullptr;
  /// Survey::key.
  Key key;
  KernelState state;
  Stack values;
  c10::SmallVector<Input, 3> inputs;
  /// One for each of the outcome's answers that is a tensor of its own.
  c10::SmallVector<c10::Storage, 2> outputs;
  /// Set if a stretch starts here. Its length follows once it is known.
  bool starts_stretch = false;
  std::atomic<std::uint32_t> stretch_length = 0;
};

}  // namespace launcher::pytorch
