#pragma once

#include <c10/util/FunctionRef.h>

#include <string>

#include "torch/operators/traits.hpp"

namespace launcher::pytorch {

/// Records a call. Each `run` replaces the operator's arguments on the stack with its results, and
/// is to be called once.
class Listener {
 public:
  Listener() = default;
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  virtual ~Listener() = default;

  /// An operator as Python calls it.
  virtual void on_call(const c10::OperatorHandle& op, Stack& stack,
                       c10::function_ref<void()> run) = 0;
  /// An operator that has a kernel.
  virtual void on_kernel(const Traits& traits, Stack& stack, c10::function_ref<void()> run) = 0;
  /// The one value of a tensor is about to be read into Python.
  virtual void on_read(const at::Tensor& tensor) = 0;
  /// Ends the recording. `reason` completes "it ...". The first one stands.
  virtual void refuse(std::string reason) = 0;
  [[nodiscard]] virtual bool is_refused() const noexcept = 0;
};

}  // namespace launcher::pytorch
