#pragma once

#include <ATen/core/Tensor.h>

#include <cstddef>
#include <span>

namespace launcher::pytorch {

/// A model's tensors are scattered over the heap, and out of the cache by its next call. So a loop
/// over them calls this at each position, to have those further on fetched meanwhile.
inline void fetch_ahead(std::span<const at::Tensor> tensors, std::size_t position) {
  constexpr std::size_t kLead = 6;
  constexpr std::size_t kLineBytes = 64;
  if (position + (2 * kLead) < tensors.size()) {
    const auto* bytes =
        reinterpret_cast<const char*>(tensors[position + (2 * kLead)].unsafeGetTensorImpl());
    for (std::size_t at = 0; at <= sizeof(c10::TensorImpl); at += kLineBytes) {
      __builtin_prefetch(bytes + at);
    }
  }
  if (position + kLead < tensors.size()) {
    const c10::TensorImpl& impl = *tensors[position + kLead].unsafeGetTensorImpl();
    const auto* storage =
        reinterpret_cast<const char*>(impl.unsafe_storage().unsafeGetStorageImpl());
    const auto* history = reinterpret_cast<const char*>(impl.autograd_meta());
    for (const char* bytes : {storage, history}) {
      if (bytes == nullptr) continue;
      for (std::size_t line = 0; line < 3; ++line) __builtin_prefetch(bytes + (line * kLineBytes));
    }
  }
}

}  // namespace launcher::pytorch
