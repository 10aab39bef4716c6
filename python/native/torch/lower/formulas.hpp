// The arithmetic of pointwise ATen operators, in the terms that the launcher can fuse.
#pragma once

#include "torch/lower/trace.hpp"

namespace launcher::pytorch {

/// Nothing unless the step writes one tensor, each element from its arguments' same element, and
/// the formula rounds as the device's own kernel does. The step must have its extents.
std::optional<Pointwise> formula_of(const Step& step, bool on_gpu);

bool overlaps_itself(const Layout& layout);

}  // namespace launcher::pytorch
