#pragma once

#include <array>
#include <string_view>

#include "ops/cuda/launch.hpp"
#include "ops/geometry.hpp"

namespace launcher::ops::cuda {

/// A binary operation on any addresses.
class BinaryLaunch {
 public:
  BinaryLaunch(std::string_view op, const BinaryLayout& layout);

  /// An operand that is a number has a null address. An integer `div` by a buffer needs `alarm`.
  void operator()(const TaskContext& context, std::array<const void*, 2> in, void* out,
                  kernels::Alarm alarm = {}) const;

 private:
  /// Nothing is broadcast, so the kernel takes only args_.row.
  bool flat_;
  kernels::BroadcastArgs args_;
  Launch launch_;
};

}  // namespace launcher::ops::cuda
