// Decides who provides the memory of each region.
#pragma once

#include <map>

#include "torch/lower/passes.hpp"

namespace launcher::pytorch {

/// Where a forward pass left a slot.
struct Framed {
  std::size_t frame = 0;
  std::int64_t frame_bytes = 0;
  std::int64_t offset_bytes = 0;
};

/// What a program exchanges with its caller.
struct Exchange {
  /// Those of `saved` and `results`.
  [[nodiscard]] std::vector<std::size_t> wanted_slots() const;

  std::vector<View> results;
  /// The slots that stay in the call's frames, for a backward pass.
  std::vector<std::size_t> saved;
  /// Where an input slot is among the call's tensors, if not where its region says.
  std::map<std::size_t, std::size_t> inputs;
  /// The slots that are in a forward pass's frames, which are the call's first tensors.
  std::map<std::size_t, Framed> earlier;
};

struct Placement {
  Trace trace;
  c10::Device device = c10::kCPU;
  /// For each of Exchange::saved.
  std::map<std::size_t, Framed> saved;
  std::size_t frame_count = 0;
};

/// Throws a Refusal if the steps use more than one GPU.
Placement place(const Regions& regions, Steps steps, const Exchange& exchange);

}  // namespace launcher::pytorch
