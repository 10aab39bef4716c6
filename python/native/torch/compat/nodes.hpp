// Autograd holds its nodes by std::shared_ptr up to PyTorch 2.12, and then by c10::intrusive_ptr.
#pragma once

#include <torch/csrc/autograd/function.h>

#include "torch/compat/version.hpp"

namespace launcher::pytorch {

#if TORCH_VERSION_MINOR < 13

template <typename T = torch::autograd::Node>
using NodePointer = std::shared_ptr<T>;
using WeakNodePointer = std::weak_ptr<torch::autograd::Node>;

template <typename T, typename... Arguments>
NodePointer<T> make_node(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), torch::autograd::deleteNode};
}

#else

template <typename T = torch::autograd::Node>
using NodePointer = c10::intrusive_ptr<T>;
using WeakNodePointer = c10::weak_intrusive_ptr<torch::autograd::Node>;

template <typename T, typename... Arguments>
NodePointer<T> make_node(Arguments&&... arguments) {
  return c10::make_intrusive<T>(std::forward<Arguments>(arguments)...);
}

#endif

/// What tensors that share a version have in common. PyTorch has no way to compare two.
inline const void* identity_of(const c10::VariableVersion& version) {
  static_assert(sizeof(version) == sizeof(void*));
  return *reinterpret_cast<const void* const*>(&version);
}

/// For a pointer that is weak in some versions.
template <typename Pointer>
NodePointer<> strong(const Pointer& pointer) {
  if constexpr (requires { pointer.lock(); }) {
    return pointer.lock();
  } else {
    return pointer;
  }
}

}  // namespace launcher::pytorch
