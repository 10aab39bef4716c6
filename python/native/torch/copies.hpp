#pragma once

#include <vector>

#include "torch/operator.hpp"

namespace launcher::pytorch {

/// Copies of bytes on the caller's current stream. Small ones share a launch.
class Copies {
 public:
  /// `from` is on the same device, and as long.
  void add(const Place& to, void* from);
  /// Starts those that add() held back.
  void flush();

 private:
  std::vector<at::Tensor> to_;
  std::vector<at::Tensor> from_;
};

}  // namespace launcher::pytorch
