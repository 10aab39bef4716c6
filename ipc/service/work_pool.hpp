#pragma once

#include <cstddef>
#include <functional>
#include <memory>

namespace launcher::ipc {

/// Threads for work that may take long: parsing, compiling and writing files. They sleep when
/// there is none. Each session and each job queues one piece at a time, which bounds the queue.
class WorkPool {
 public:
  explicit WorkPool(std::size_t threads);
  WorkPool(const WorkPool&) = delete;
  WorkPool& operator=(const WorkPool&) = delete;
  ~WorkPool();

  /// Any thread may call it. `work` must not throw.
  void post(std::function<void()> work);

  /// Finishes what was posted, and ends the threads.
  void join();

 private:
  struct Threads;
  std::unique_ptr<Threads> threads_;
};

}  // namespace launcher::ipc
