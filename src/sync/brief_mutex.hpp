#pragma once

#include <mutex>

#include "sync/spin.hpp"

namespace launcher {

/// For a lock that every job takes, and holds for under a microsecond. It spins before it sleeps,
/// since a thread that slept takes tens of microseconds to wake.
class BriefMutex {
 public:
  void lock() {
    constexpr int kTries = 64;
    constexpr int kPausesBetweenTries = 6;
    for (int tries = 0; tries < kTries; ++tries) {
      if (mutex_.try_lock()) return;
      for (int i = 0; i < kPausesBetweenTries; ++i) relax();
    }
    mutex_.lock();
  }
  void unlock() { mutex_.unlock(); }

 private:
  std::mutex mutex_;
};

}  // namespace launcher
