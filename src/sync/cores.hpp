#pragma once

#include <sched.h>

#include <algorithm>
#include <thread>

namespace launcher {

/// How many cores the calling thread may run on; at least one.
inline int usable_cores() noexcept {
  cpu_set_t cores;
  if (::sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
}

}  // namespace launcher
