// What tells whether a recording still stands for a call. All of it runs on every call.
#pragma once

#include <optional>
#include <string>

#include "torch/operators/layout.hpp"

namespace launcher::pytorch {

/// The process's settings, this thread's modes, and all about `tensors` but their addresses and
/// values, including which of them share a storage. Nothing if a tensor rules recording out.
std::optional<std::string> signature(std::span<const at::Tensor> tensors);

/// Some tensors as they were when each was added.
class TensorGuards {
 public:
  /// It must be plain.
  void add(const at::Tensor& tensor);
  /// Whether each has the same memory, layout, type and `requires_grad`.
  [[nodiscard]] bool hold() const;
  [[nodiscard]] const Tensors& tensors() const noexcept { return tensors_; }

 private:
  Tensors tensors_;
  std::vector<std::int64_t> layouts_;
};

/// Keeps some storages alive, and remembers where their memory is.
class Anchors {
 public:
  void add(const c10::Storage& storage);
  /// Whether none has been resized or moved, so that those addresses may still be read.
  [[nodiscard]] bool hold() const;

 private:
  struct Anchor {
    c10::Storage storage;
    const void* address = nullptr;
    std::size_t size_bytes = 0;
  };

  std::vector<Anchor> anchors_;
};

}  // namespace launcher::pytorch
