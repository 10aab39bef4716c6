#include "ops/cuda/exit_guard.hpp"

#include <unistd.h>

#include <atomic>
#include <mutex>

#include "launcher/error.hpp"

namespace launcher::ops::cuda {
namespace {

std::shared_mutex guards;
std::atomic<bool> exiting = false;
// A child of fork() inherits the lock, but not the threads that hold it.
std::atomic<pid_t> guarded_process = 0;

// NVRTC adds exit handlers as it goes, so none of ours is sure to run before them. The destructor
// of a thread_local does.
struct ExitWatcher {
  ExitWatcher() = default;
  ExitWatcher(const ExitWatcher&) = delete;
  ExitWatcher& operator=(const ExitWatcher&) = delete;
  ~ExitWatcher() {
    if (gettid() != getpid()) return;
    exiting = true;
    if (guarded_process == getpid()) const std::scoped_lock wait(guards);
  }
};

[[gnu::constructor]] void watch_for_exit() { const thread_local ExitWatcher watcher; }

}  // namespace

ExitGuard::ExitGuard() {
  throw_if_exiting();
  guarded_process = getpid();
  lock_ = std::shared_lock(guards);
  throw_if_exiting();
}

void ExitGuard::throw_if_exiting() {
  if (exiting) throw Error(ErrorCode::kStopping, "the process is ending");
}

}  // namespace launcher::ops::cuda
