#pragma once

#include <functional>
#include <vector>

#include "launcher/timeline.hpp"

namespace launcher::check {

/// The kernels that ran during `work`, in order, on CUPTI's clock. It loads the library named by
/// LAUNCHER_CUPTI, or else the toolkit's. Throws kUnsupported if CUPTI is missing or refuses.
std::vector<Interval> profile_kernels(const std::function<void()>& work);

}  // namespace launcher::check
