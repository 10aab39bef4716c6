// Operators that extensions and users have defined.
#pragma once

#include "torch/operators/traits.hpp"

namespace launcher::pytorch {

struct Foreign {
  explicit Foreign(const c10::OperatorHandle& op);

  /// Why this call cannot be recorded, as a clause about the operator; empty if it can.
  [[nodiscard]] std::string reason_against(std::span<const c10::IValue> arguments) const;

  Traits traits;
  /// All its kernels are written in Python.
  bool is_python = true;
  /// Its authors have described it for compilers, so its schema says all that it does.
  bool is_declared = false;
};

/// It stays valid for as long as the process. Any thread may call it.
const Foreign& kind_of_foreign(const c10::OperatorHandle& op);

/// It goes up whenever an operator or a kernel may have been replaced.
std::size_t registration_count() noexcept;
void note_registration() noexcept;

}  // namespace launcher::pytorch
