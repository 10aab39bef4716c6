// Some changes advance no version: those through .data, or through an address that was given away.
// After one, eager's graph has what it computed from the old values, and refers to the new ones.
#pragma once

#include <list>

#include "torch/autograd/derivative.hpp"

namespace launcher::pytorch {

/// The values that a replayed forward pass read and gave, copied only once such a change becomes
/// possible. Any thread may use it.
class Originals {
 public:
  /// Call it as the forward pass ends. `derivative` must outlive it.
  Originals(Derivative& derivative, const Tensors& arguments, const Tensors& ends);
  Originals(const Originals&) = delete;
  Originals& operator=(const Originals&) = delete;
  ~Originals();

  /// Whether the recorded backward pass would miss a change. It may wait for the device.
  [[nodiscard]] bool needs_rebuilding() const;
  /// Calls `run`, which gives the ends, with the log's externals as the forward pass saw them.
  /// Afterwards all of those are as they are now.
  [[nodiscard]] Tensors rebuild(Tensors externals,
                                c10::function_ref<Tensors(const Tensors&)> run) const;

  /// Call it before such a write to the storage, or before giving out the means for one.
  static void preserve(const c10::Storage& storage);
  /// For a tensor that shares its storage with others, but not its version. With `has_twin`, it is
  /// known that one of those may write it.
  static void note_alias(const at::Tensor& alias, bool has_twin);
  /// Call it before `tensor.data = value`.
  static void note_move(const at::Tensor& tensor, const at::Tensor& value);

 private:
  /// An argument, a variable, or an end that the backward pass reads.
  struct Entry {
    const c10::TensorImpl* identity = nullptr;
    /// Its memory during the forward pass. An end's is held only with a copy.
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    Layout layout;
    c10::Storage held;
    c10::Storage copy;
    /// What its .data was last set to.
    at::Tensor moved_to;

    [[nodiscard]] bool has_changed() const;
  };

  /// Makes an entry for a variable that is on the storage, if it has none yet.
  void enter_variables(const c10::StorageImpl* storage);
  [[nodiscard]] bool lacks(const c10::StorageImpl* storage);

  const Derivative& derivative_;
  std::list<Originals*>::iterator place_;
  /// By external, and then by end. Under the lock of the list.
  std::map<std::size_t, Entry> entries_;
  std::size_t first_end_;
};

}  // namespace launcher::pytorch
