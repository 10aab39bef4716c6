// What tells whether a recording still stands for a call. All of it runs on every call.
#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

namespace launcher::pytorch {

/// The process's settings that kernels read, such as whether TF32 is allowed.
std::string kernel_settings();

/// Those, this thread's modes, and all about `tensors` but their addresses and values, including
/// which of them share a storage. Nothing if a tensor or a mode rules recording out.
std::optional<std::string> signature(std::span<const at::Tensor> tensors);

/// The tensors that a function reaches by itself, as they were when it was recorded.
class CapturedTensors {
 public:
  explicit CapturedTensors(std::vector<at::Tensor> tensors);

  /// Whether each has the same memory, layout, type and `requires_grad`.
  [[nodiscard]] bool are_unchanged() const;
  /// The position and address of each input that shares a storage with one of them.
  [[nodiscard]] std::vector<std::uintptr_t> overlaps(std::span<const at::Tensor> inputs) const;

 private:
  std::vector<at::Tensor> tensors_;
  std::vector<std::int64_t> layouts_;
  std::unordered_set<const c10::StorageImpl*> storages_;
};

/// Keeps some storages alive, and remembers where their memory is.
class Anchors {
 public:
  explicit Anchors(std::span<const at::Tensor> tensors);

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

/// Whether a tensor is dense, ordinary, and on the CPU or a CUDA device.
bool is_plain(const at::Tensor& tensor);

}  // namespace launcher::pytorch
