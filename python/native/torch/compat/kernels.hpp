// Registering kernels where PyTorch has some of its own.
#pragma once

#include <c10/util/FunctionRef.h>
#include <torch/library.h>

#include <algorithm>
#include <span>

#include "torch/compat/keys.hpp"

namespace launcher::pytorch {

/// The registrations last as long as the process.
torch::Library& lasting_library(const std::string& space, c10::DispatchKey key);

/// Has the operators in `seen` reach `kernel` on kKernelKey, and those in `unseen` pass it.
/// Any other may do either.
void take_kernel_key(c10::function_ref<torch::CppFunction()> kernel,
                     std::span<const c10::OperatorHandle> seen,
                     std::span<const c10::OperatorHandle> unseen);

/// Whether an argument has brought kKernelKey, so that the call is for run_displaced().
inline bool brings_kernel_key(const c10::OperatorHandle& op, const torch::jit::Stack& stack) {
  if constexpr (!kSharesKernelKey) return false;
  const auto has_it = [](const c10::IValue& value) {
    return value.isTensor() && value.unsafeToTensorImpl()->key_set().has(kKernelKey);
  };
  return std::ranges::any_of(
      std::span(stack).last(op.schema().arguments().size()), [&](const c10::IValue& value) {
        return has_it(value) || (value.isList() && std::ranges::any_of(value.toListRef(), has_it));
      });
}

/// torch.tensor() fills what it allocates by itself, and first excludes the keys of such as us.
inline bool is_kernel_key_excluded() {
  return kSharesKernelKey &&
         c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::DeferredInit);
}

/// Does what the operator did on kKernelKey before it was taken.
void run_displaced(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack* stack);

/// `keys` as the call would have them outside any session.
inline c10::DispatchKeySet without_ours(c10::DispatchKeySet keys, const c10::OperatorHandle& op,
                                        const torch::jit::Stack& stack) {
  return keys - (brings_kernel_key(op, stack) ? kOurKeys.remove(kKernelKey) : kOurKeys);
}

/// `keys` for an operator that take_kernel_key() was not told of, which must not meet PyTorch's own
/// use of that key.
inline c10::DispatchKeySet for_unknown(c10::DispatchKeySet keys, const c10::OperatorHandle& op,
                                       const torch::jit::Stack& stack) {
  return kSharesKernelKey && !brings_kernel_key(op, stack) ? keys.remove(kKernelKey) : keys;
}

/// From 2.13 on, PyTorch puts Python in front of some kernels. This has sessions and workers, which
/// have no GIL, go to the kernel behind. `name` is such as sum.dim_IntList. `set_python` takes the
/// Python away, or puts it back.
void go_around_python(const std::string& name, c10::DispatchKey key,
                      c10::function_ref<void(bool)> set_python);

}  // namespace launcher::pytorch
