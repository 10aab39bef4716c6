#pragma once

#include <c10/util/Exception.h>

#include "torch/compat/keys.hpp"
#include "torch/operators/traits.hpp"

namespace launcher::pytorch {

/// Notes whether PyTorch issues a warning on this thread, and passes each one on.
class WarningWatch final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& warning) override {
    has_warned = true;
    outer_->process(warning);
  }

  bool has_warned = false;

 private:
  c10::WarningHandler* outer_ = c10::WarningUtils::get_warning_handler();
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

/// Watches the operators that one kernel calls in turn, on this thread.
class KernelWatch {
 public:
  /// The innermost one, if any.
  static KernelWatch* current() noexcept;

  /// `is_on_gpu` says where the watched kernel runs.
  explicit KernelWatch(bool is_on_gpu);
  KernelWatch(const KernelWatch&) = delete;
  KernelWatch& operator=(const KernelWatch&) = delete;
  ~KernelWatch();

  /// For the kernel key to call. `traits` is null for an operator outside ATen.
  void note(const Traits* traits, std::span<const c10::IValue> arguments);

  /// Whether the host read values or issued a warning, which it must do at eager's moment.
  [[nodiscard]] bool needs_host() const noexcept { return reads_values_ || warnings_.has_warned; }
  [[nodiscard]] bool has_warned() const noexcept { return warnings_.has_warned; }
  /// Whether the GPU was given host memory, which a CUDA graph would go on pointing to.
  [[nodiscard]] bool stages_on_host() const noexcept { return stages_on_host_; }

 private:
  KernelWatch* outer_;
  bool is_on_gpu_;
  bool reads_values_ = false;
  bool stages_on_host_ = false;
  WarningWatch warnings_;
  WithKeys keys_{c10::DispatchKeySet(kKernelKey)};
};

}  // namespace launcher::pytorch
