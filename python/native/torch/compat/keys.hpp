// The dispatch keys that the launcher takes over.
#pragma once

#include <c10/core/DispatchKeySet.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "torch/compat/version.hpp"

namespace launcher::pytorch {

/// From 2.13 on PyTorch has a use for every key under autograd. That of its rare tensors of zeros
/// can be shared, since no thread ever includes it. It has no kernel on our other keys.
inline constexpr bool kSharesKernelKey = kTorchSeries >= 13;
/// Under autograd and autocast. It sees the operators that have kernels.
inline constexpr c10::DispatchKey kKernelKey =
    kSharesKernelKey ? c10::DispatchKey::ZeroTensor : c10::DispatchKey::Fake;
/// Over everything. It sees the operators that may touch memory before they reach kKernelKey.
inline constexpr c10::DispatchKey kEntryKey = c10::DispatchKey::TESTING_ONLY_GenericMode;
/// Over autograd and autocast, while a call is recorded. It sees what Python calls.
inline constexpr c10::DispatchKey kCallKey = c10::DispatchKey::TESTING_ONLY_GenericWrapper;

inline constexpr c10::DispatchKeySet kLiveKeys{kKernelKey, kEntryKey};
inline constexpr c10::DispatchKeySet kOurKeys{kKernelKey, kEntryKey, kCallKey};

/// Those of `keys` that come after `key`.
inline c10::DispatchKeySet after(c10::DispatchKey key, c10::DispatchKeySet keys) {
  return keys & c10::DispatchKeySet(c10::DispatchKeySet::FULL_AFTER, key);
}

/// Makes `wanted` the ones among our keys that this thread includes, and gives the earlier ones.
inline c10::DispatchKeySet exchange_keys(c10::DispatchKeySet wanted) {
  c10::impl::LocalDispatchKeySet local = c10::impl::tls_local_dispatch_key_set();
  const c10::DispatchKeySet earlier = local.included_ & kOurKeys;
  local.included_ = (local.included_ - kOurKeys) | wanted;
  c10::impl::_force_tls_local_dispatch_key_set(local);
  return earlier;
}

/// The same for a scope.
class WithKeys {
 public:
  explicit WithKeys(c10::DispatchKeySet wanted = {}) : earlier_(exchange_keys(wanted)) {}
  WithKeys(const WithKeys&) = delete;
  WithKeys& operator=(const WithKeys&) = delete;
  ~WithKeys() { exchange_keys(earlier_); }

 private:
  c10::DispatchKeySet earlier_;
};

}  // namespace launcher::pytorch
