// An optimizer's step, as the host and the device both see it.
#pragma once

#include <cstdint>

namespace launcher::pytorch::gpu {

struct UpdateRule {
  /// Or else it is SGD.
  bool is_adam = false;
  bool decays = false;
  /// The decay shrinks the parameter, and does not go through the gradient.
  bool is_decoupled = false;
  bool has_momentum = false;
  bool is_nesterov = false;
};

/// What may differ from one step to the next.
struct UpdateNumbers {
  /// The factor of what is added to the parameter.
  double step = 0;
  /// The parameter's factor: in the gradient, or if the decay is decoupled, in itself.
  double decay = 0;
  /// The gradient's factor in the first moment.
  double gain = 0;
  /// The factor that shrinks Adam's second moment, or SGD's first.
  double memory = 0;
  // The rest is Adam's.
  double square_gain = 0;
  double correction = 0;
  double eps = 0;
};

/// One parameter. Its arrays are dense, and in the same order.
struct Updated {
  void* parameter = nullptr;
  const void* gradient = nullptr;
  void* first = nullptr;
  void* second = nullptr;
  std::int64_t count = 0;
};

}  // namespace launcher::pytorch::gpu
