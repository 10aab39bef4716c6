// What ATen's operators mean to the launcher's passes, apart from the pointwise ones.
#pragma once

#include "launcher/meaning.hpp"
#include "torch/lower/trace.hpp"

namespace launcher::pytorch {

/// A product, reduction, gather or view, with its arrays by position in the step's `reads` and
/// `writes`. Any other step is opaque, and so is one that has a formula.
Meaning meaning_of(const Step& step, const Trace& trace, c10::Device device);

}  // namespace launcher::pytorch
