#include "runtime/waiting_pool.hpp"

#include <system_error>
#include <utility>

#include "sync/spin.hpp"

namespace launcher::runtime {
namespace {

// Waking a thread takes about this long, and work often comes in chains.
constexpr std::chrono::microseconds kSpin{50};

}  // namespace

WaitingPool::~WaitingPool() {
  {
    const std::scoped_lock lock(mutex_);
    is_ending_ = true;
  }
  posted_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void WaitingPool::post(std::function<void()> work) {
  const std::scoped_lock lock(mutex_);
  if (queue_.size() >= idle_ && threads_.size() < most_threads_) {
    try {
      threads_.emplace_back([this] { serve(); });
      ++idle_;
    } catch (const std::system_error&) {
      if (threads_.empty()) throw;  // Otherwise it waits its turn.
    }
  }
  queue_.push_back(std::move(work));
  has_work_ = true;
  if (queue_.size() > (has_spinner_ ? 1 : 0)) posted_.notify_one();
}

void WaitingPool::serve() {
  std::unique_lock lock(mutex_);
  while (true) {
    if (queue_.empty() && !std::exchange(has_spinner_, true)) {
      lock.unlock();
      spin_until(kSpin, [this] { return has_work_.load(); });
      lock.lock();
      has_spinner_ = false;
    }
    posted_.wait(lock, [this] { return !queue_.empty() || is_ending_; });
    if (queue_.empty()) return;
    std::function<void()> work = std::move(queue_.front());
    queue_.pop_front();
    has_work_ = !queue_.empty();
    --idle_;
    lock.unlock();
    std::exchange(work, nullptr)();
    lock.lock();
    ++idle_;
  }
}

}  // namespace launcher::runtime
