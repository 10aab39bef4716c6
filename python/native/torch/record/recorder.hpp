#pragma once

#include <c10/util/FunctionRef.h>

#include "torch/lower/passes.hpp"
#include "torch/operators/key.hpp"

namespace launcher::pytorch {

/// Notes each kernel as it runs, with the storages that it reads and writes. Every one still runs,
/// so the recorded call is also an ordinary one.
class Recorder {
 public:
  Recorder();

  /// Calls `kernel` once, which replaces the operator's arguments on the stack with its results.
  void run(const Traits& traits, Stack& stack, c10::function_ref<void()> kernel);
  /// Makes an input's region the whole of its storage, at the same address on every call.
  void capture_input(std::size_t slot, const at::Tensor& tensor);
  /// Keeps the first reason.
  void refuse(std::string reason);
  /// Throws a Refusal if no operator has written the slot.
  void require_contents(std::size_t slot) const;

  Regions regions;
  Steps steps;
  std::optional<std::string> refusal;
  /// For the next steps.
  std::int32_t origin = 0;
  /// How far the steps have advanced the GPU's generator.
  std::uint64_t random_total = 0;

 private:
  Step begin(const Traits& traits, Values arguments, std::optional<c10::DeviceIndex> gpu);
  void end(Step step, Values results, const gpu::Observation& seen);
  void add_constant(const at::Tensor& tensor);
  void move_number_to_gpu(Values arguments);
  gpu::Observation observe(Step& step, const Key& key, c10::DeviceIndex gpu, Stack& stack,
                           c10::function_ref<void()> kernel);
  template <typename Work>
  bool attempt(const Work& work);

  Key settings_;
};

inline constexpr std::string_view kReadsValues =
    "reads a tensor's value into Python, as .item() or `if tensor:` does";

/// Why an operator that needs the host rules a replay out.
std::string reason_for_reading(const Traits& traits);

}  // namespace launcher::pytorch
