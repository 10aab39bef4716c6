#pragma once

#include <shared_mutex>

namespace launcher::ops::cuda {

/// Holds back the main thread's exit() while it lives. NVRTC frees its state in exit handlers, and
/// a thread that is inside it then crashes the process.
class ExitGuard {
 public:
  /// Throws kStopping if the exit has begun.
  ExitGuard();

  /// Throws kStopping if the exit has begun, and so waits for this guard.
  static void throw_if_exiting();

 private:
  std::shared_lock<std::shared_mutex> lock_;
};

}  // namespace launcher::ops::cuda
