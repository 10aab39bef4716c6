#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>

namespace launcher::ipc {

/// Threads that sleep when there is no work. Each session, job and handle queues one piece at a
/// time, which bounds the queue.
class WorkPool {
 public:
  explicit WorkPool(std::size_t threads);
  WorkPool(const WorkPool&) = delete;
  WorkPool& operator=(const WorkPool&) = delete;
  ~WorkPool();

  /// Any thread may call it. `work` must not throw.
  void post(std::function<void()> work);
  /// The same for work of any length. The pool grows, so that it delays no other work.
  void post_long(std::function<void()> work);
  /// As post(), but a thread of this pool does the work at once.
  void dispatch(std::function<void()> work);
  /// Dropping the result calls the work off, unless it is due already.
  [[nodiscard]] std::shared_ptr<void> post_after(std::chrono::milliseconds delay,
                                                 std::function<void()> work);

  /// Finishes what was posted, and ends the threads.
  void join();

 private:
  struct Threads;
  std::unique_ptr<Threads> threads_;
};

}  // namespace launcher::ipc
