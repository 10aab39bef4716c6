#include "runtime/pools.hpp"

#include <algorithm>
#include <numeric>
#include <string>

namespace launcher::runtime {

Lender::Lender(Workers& workers, std::uint32_t count, std::uint32_t first)
    : workers_(workers), free_(count) {
  std::iota(free_.rbegin(), free_.rend(), first);
}

void Lender::grant(Request& request) {
  request.loan.assign(free_.rbegin(), free_.rbegin() + static_cast<std::ptrdiff_t>(request.count));
  free_.resize(free_.size() - request.count);
}

bool Lender::Request::await_suspend(std::coroutine_handle<> coroutine) {
  Lender& owner = *lender;
  const std::scoped_lock lock(owner.mutex_);
  if (owner.waiting_.empty() && owner.free_.size() >= count) {
    owner.grant(*this);
    return false;
  }
  if (withdrawn != nullptr && *withdrawn) return false;
  waiter = coroutine;
  owner.waiting_.push_back(this);
  return true;
}

void Lender::give_back(const Loan& loan) {
  const std::scoped_lock lock(mutex_);
  for (const std::uint32_t number : loan) {
    free_.insert(std::ranges::upper_bound(free_, number, std::greater{}), number);
  }
  serve_waiting();
}

void Lender::withdraw(const std::atomic<bool>* withdrawn) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find(waiting_, withdrawn, &Request::withdrawn);
  if (found == waiting_.end()) return;
  const std::coroutine_handle<> waiter = (*found)->waiter;
  waiting_.erase(found);
  workers_.post(Pool::kLaunch, waiter);
  serve_waiting();
}

void Lender::serve_waiting() {
  while (!waiting_.empty() && free_.size() >= waiting_.front()->count) {
    Request& request = *waiting_.front();
    waiting_.pop_front();
    grant(request);
    workers_.post(Pool::kLaunch, request.waiter);
  }
}

StreamPool::StreamPool(Workers& workers) {
  for (int priority = 0; priority <= kMaxPriority; ++priority) {
    const std::uint32_t count = kStreams[static_cast<std::size_t>(priority)];
    lenders_.emplace_back(workers, count, static_cast<std::uint32_t>(streams_.size()));
    for (std::uint32_t i = 0; i < count; ++i) {
      const std::string name = "launcher-s" + std::to_string(streams_.size());
      streams_.push_back(workers.device().create_stream(name, priority));
    }
  }
}

device::Event& EventPool::take() {
  {
    const std::scoped_lock lock(mutex_);
    if (!free_.empty()) {
      device::Event& event = *free_.back();
      free_.pop_back();
      return event;
    }
  }
  auto event = device_.create_event(timed_);
  const std::scoped_lock lock(mutex_);
  return *all_.emplace_back(std::move(event));
}

void EventPool::give_back(std::span<device::Event* const> events) {
  if (events.empty()) return;
  const std::scoped_lock lock(mutex_);
  free_.insert(free_.end(), events.begin(), events.end());
}

}  // namespace launcher::runtime
