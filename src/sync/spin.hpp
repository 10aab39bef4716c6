#pragma once

#include <chrono>
#include <thread>

namespace launcher {

/// Tells the processor that this is a spin.
inline void relax() noexcept {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

/// Spins until `condition` holds or `limit` has passed, and returns it. It gives way to other
/// threads now and then, since the one awaited may need this core.
template <typename Condition>
bool spin_until(std::chrono::nanoseconds limit, const Condition& condition) {
  using Clock = std::chrono::steady_clock;
  constexpr int kChecksBetweenYields = 32;
  const auto deadline = Clock::now() + limit;
  while (true) {
    for (int i = 0; i < kChecksBetweenYields; ++i) {
      if (condition()) return true;
      relax();
    }
    if (Clock::now() >= deadline) return false;
    std::this_thread::yield();
  }
}

}  // namespace launcher
