#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace launcher::runtime {

/// Threads for work that may block, started as they are needed. Any thread may call it.
///
/// oneTBB cannot serve here. It counts a blocked worker as available to every arena of the process,
/// so each one leaves the launching arena a worker short, down to none.
class WaitingPool {
 public:
  explicit WaitingPool(int most_threads) : most_threads_(most_threads) {}
  WaitingPool(const WaitingPool&) = delete;
  WaitingPool& operator=(const WaitingPool&) = delete;
  /// Runs what is left.
  ~WaitingPool();

  /// `work` must not throw.
  void post(std::function<void()> work);

 private:
  void serve();

  std::size_t most_threads_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<std::function<void()>> queue_;
  std::vector<std::thread> threads_;
  std::size_t idle_ = 0;
  bool has_spinner_ = false;
  bool is_ending_ = false;
  std::atomic<bool> has_work_ = false;  // The one member that is read without the mutex.
};

}  // namespace launcher::runtime
