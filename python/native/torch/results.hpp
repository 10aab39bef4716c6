#pragma once

#include <memory>
#include <span>
#include <vector>

#include "torch/trace.hpp"

namespace launcher::pytorch {

/// What a call gives back. Each tensor is made when it is first asked for, and is the caller's own.
class Results {
 public:
  /// Choices for set_grads(), beside a result's position.
  static constexpr int kNoGrad = -1;
  static constexpr int kSameGrad = -2;

  /// `exported` has the memory of each of the trace's exports.
  Results(std::shared_ptr<const Trace> trace, std::vector<at::Tensor> exported);

  const at::Tensor& get(std::size_t position);

  /// Sets each owner's `.grad` as chosen. An old one that nothing else can reach is pointed at the
  /// new values, which costs far less than freeing it and making another. It needs the GIL.
  void set_grads(std::span<const at::Tensor> owners, std::span<const int> choices);

 private:
  [[nodiscard]] c10::DataPtr share(const Result& result) const;
  [[nodiscard]] bool can_become(const at::Tensor& old, std::size_t position) const;

  std::shared_ptr<const Trace> trace_;
  std::vector<at::Tensor> exported_;
  std::vector<at::Tensor> tensors_;
  // By slot.
  std::vector<c10::Storage> storages_;
};

}  // namespace launcher::pytorch
