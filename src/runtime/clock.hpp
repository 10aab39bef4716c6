#pragma once

#include <chrono>

namespace launcher::runtime {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

/// Waking from sleep costs about 0.1 ms from the device to a waiter, which after this long is 2%.
inline constexpr std::chrono::milliseconds kSpinTime{5};

}  // namespace launcher::runtime
