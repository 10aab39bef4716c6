#pragma once

#include "torch/operators/key.hpp"
#include "torch/operators/traits.hpp"

namespace launcher::pytorch {

/// What one pass over a call's arguments shows.
struct Survey {
  /// `settings` stands for all else that decides what the operator does.
  Survey(const Traits& traits, std::span<const c10::IValue> arguments, const Key& settings);

  /// Equal for two calls whose results have the same layouts, and that fail the same checks of
  /// shapes and types.
  Key key;
  /// The GPU among the arguments, if any. Its index is -1 for the current one.
  std::optional<c10::DeviceIndex> gpu;
  /// It is given a tensor that is not plain, several GPUs, or a device of another kind.
  bool is_odd = false;
  /// It is given the CPU, or a tensor there that is more than a number to read.
  bool uses_host_memory = false;
  /// On the CPU, some values would make it raise an error.
  bool may_fail = false;
};

/// Mixes in an argument that holds no tensor, as far as it bears on layouts and checks.
void mix_constant(Key& key, const Formal& formal, const c10::IValue& value);

}  // namespace launcher::pytorch
