#pragma once

#include <chrono>
#include <thread>

#include "launcher/brief_mutex.hpp"

namespace launcher::exec {

using Clock = std::chrono::steady_clock;
using Microseconds = std::chrono::duration<double, std::micro>;

/// Waking from sleep costs about 0.1 ms from the device to a waiter, which after this long is 2%.
inline constexpr std::chrono::milliseconds kSpinTime{5};

/// Spins until `condition` holds or `limit` has passed, and returns it. It gives way to other
/// threads now and then, since the one awaited may need this core.
template <typename Condition>
bool spin_until(Clock::duration limit, const Condition& condition) {
  constexpr int kChecksBetweenYields = 32;
  const auto deadline = Clock::now() + limit;
  while (true) {
    for (int i = 0; i < kChecksBetweenYields; ++i) {
      if (condition()) return true;
      BriefMutex::pause();
    }
    if (Clock::now() >= deadline) return false;
    std::this_thread::yield();
  }
}

}  // namespace launcher::exec
