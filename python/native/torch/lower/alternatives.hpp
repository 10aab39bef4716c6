// Other ways to do recorded steps, among which the launcher's passes and its tuner choose.
#pragma once

#include "torch/lower/placement.hpp"

namespace launcher::pytorch {

/// Sets Step::instead. It runs each new step once, on zeros. Unless the program `is_measured`, it
/// offers only what is sure to be faster.
void offer_alternatives(Steps& steps, Regions& regions, const Exchange& exchange, bool is_measured);

/// Keeps the images between large convolutions with their channels innermost, if few need
/// converting back. cuDNN's tensor cores take only those, and convert any other on each call.
/// The `wanted` slots end as they would have.
void offer_channels_last(Steps& steps, Regions& regions, std::span<const std::size_t> wanted,
                         bool in_training);

/// Writes norms that keep their statistics, and the gradients of norms and softmax, as pointwise
/// steps and sums of rows.
void spell_out_rows(Steps& steps, Regions& regions);

/// Whether the step's operator gives its products their layouts. Finds what else it allocates.
bool try_out(Step& step, Regions& regions);

/// Sets Step::operands and Step::reads from its views and its writes.
void list_slots(Step& step);

/// A temporary that nothing has used.
View add_temporary(Regions& regions, c10::Device device, Layout layout);

}  // namespace launcher::pytorch
