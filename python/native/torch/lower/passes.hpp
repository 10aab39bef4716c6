// Rewrites of recorded steps.
#pragma once

#include "torch/lower/regions.hpp"

namespace launcher::pytorch {

using Steps = std::vector<Step>;

inline bool contains(const Slots& slots, std::size_t slot) {
  return std::ranges::find(slots, slot) != slots.end();
}

/// Keeps `slots` sorted, and free of repeats.
void insert(Slots& slots, std::size_t slot);

/// A step that overwrites `target` with `source`.
Step copy_step(const View& target, const View& source);

/// Finds the products among what an operator has allocated, and counts the rest as its scratch.
void match_allocations(Step& step, const Regions& regions, const gpu::Observation& seen);

/// Takes the bias out of a convolution. Gives the addition, which can be fused with what follows.
Step split_bias(Step& convolution);

/// Attention leaves two numbers for its backward pass: on the host, but in a capture on the GPU.
/// With them always there, both passes can be captured.
void keep_seeds_on_gpu(Step& attention, Regions& regions);

/// Leaves out the steps and products that neither `wanted` slots nor the caller's memory depend on.
void drop_unused(Steps& steps, const Regions& regions, std::span<const std::size_t> wanted);

/// A backward pass for when some results got no gradient. `is_given` says that of each seed's slot,
/// and then of every slot whether it holds a gradient. What only missing ones lead to is set to
/// zero and not computed, since zero times an infinite derivative is NaN.
Steps without_gradients(const Steps& steps, std::vector<std::optional<bool>>& is_given);

/// Decides what kind of task a step is, in a program for the GPU or the CPU, and adds what the
/// launcher is told of it beyond its slots.
void declare(Step& step, const Regions& regions, bool on_gpu);

/// Whether it has no effect beyond what it writes, and cannot fault whatever it reads.
bool is_harmless(const Step& step);

}  // namespace launcher::pytorch
