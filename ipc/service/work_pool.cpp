#include "ipc/service/work_pool.hpp"

#include <pthread.h>

#include <atomic>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace launcher::ipc {

struct WorkPool::Threads : boost::asio::thread_pool {
  using thread_pool::thread_pool;
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads() { stop(); }

  /// Each connection and running job has one piece at a time, which bounds this and `added`.
  std::atomic<std::size_t> long_works{0};
  std::mutex mutex;
  std::vector<std::jthread> added;  // Under mutex, until join().
};

WorkPool::WorkPool(std::size_t threads) : threads_(std::make_unique<Threads>(threads)) {}

WorkPool::~WorkPool() = default;

void WorkPool::post(std::function<void()> work) {
  boost::asio::post(threads_->get_executor(), std::move(work));
}

void WorkPool::post_long(std::function<void()> work) {
  Threads& threads = *threads_;
  try {
    const std::scoped_lock lock(threads.mutex);
    if (++threads.long_works > threads.added.size()) {
      threads.added.emplace_back([&threads] {
        ::pthread_setname_np(::pthread_self(), "launcher-pool");
        threads.attach();
      });
    }
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): it waits its turn instead.
  }
  post([&threads, work = std::move(work)] {
    work();
    --threads.long_works;
  });
}

void WorkPool::dispatch(std::function<void()> work) {
  boost::asio::dispatch(threads_->get_executor(), std::move(work));
}

std::shared_ptr<void> WorkPool::post_after(std::chrono::milliseconds delay,
                                           std::function<void()> work) {
  const auto timer = std::make_shared<boost::asio::steady_timer>(threads_->get_executor(), delay);
  timer->async_wait([work = std::move(work)](boost::system::error_code cancelled) {
    if (!cancelled) work();
  });
  return timer;
}

void WorkPool::join() {
  threads_->join();
  threads_->added.clear();
}

}  // namespace launcher::ipc
