#pragma once

// What workers.cpp and flow.cpp, the only files that see oneTBB, have in common.

#include <tbb/global_control.h>
#include <tbb/task_arena.h>

#include "runtime/waiting_pool.hpp"
#include "runtime/workers.hpp"

#ifdef LAUNCHER_TSAN
#include <sanitizer/tsan_interface.h>
#endif

namespace launcher::runtime {

/// oneTBB orders what is done before handing over a task with the task itself, but its packaged
/// build is not instrumented. These two say so to ThreadSanitizer, and are otherwise empty.
inline void handing_over([[maybe_unused]] void* key) noexcept {
#ifdef LAUNCHER_TSAN
  __tsan_release(key);
#endif
}
inline void taking_over([[maybe_unused]] void* key) noexcept {
#ifdef LAUNCHER_TSAN
  __tsan_acquire(key);
#endif
}

struct Workers::Arenas {
  /// Slots of the launch arena that let other threads build a flow graph while every worker is
  /// busy.
  static constexpr int kGuestSlots = 4;

  explicit Arenas(int threads);

  /// oneTBB's default is one worker fewer than there are cores. The process obeys the smallest
  /// such limit, so every launcher asks for the same, and its arena sets the real bound.
  tbb::global_control limit{tbb::global_control::max_allowed_parallelism, 256};
  tbb::task_arena launch;
  WaitingPool host;
  WaitingPool handlers;
  WaitingPool chores;
};

/// Marks the calling thread as running a task of the launch arena.
class OnWorker {
 public:
  explicit OnWorker(Workers& workers) noexcept;
  OnWorker(const OnWorker&) = delete;
  OnWorker& operator=(const OnWorker&) = delete;
  ~OnWorker();

 private:
  device::Device::Scope scope_;
  const Workers* outer_;
};

}  // namespace launcher::runtime
