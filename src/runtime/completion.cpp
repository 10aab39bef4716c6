#include "runtime/completion.hpp"

#include <sys/prctl.h>

#include <algorithm>

#include "sync/spin.hpp"

namespace launcher::runtime {
namespace {

using std::chrono::microseconds;

constexpr microseconds kLazyPeriod{250};
constexpr microseconds kLongestPeriod{1000};
// An event that has taken this many times a period is polled once a period, so a poll that comes
// late adds under 1% to what it waited for.
constexpr int kAgeOverPeriod = 128;
// One job's end is often followed by the next job.
constexpr microseconds kLinger{300};

thread_local const Completion* serving = nullptr;

}  // namespace

void Completion::Until::await_suspend(std::coroutine_handle<> coroutine) {
  completion->watch(event, Urgency::kUrgent, [this, coroutine](const std::optional<Error>& found) {
    if (found) fault.emplace(found->code(), found->what());
    coroutine.resume();
  });
}

Completion::Completion(device::Device& device) : device_(device), thread_([this] { serve(); }) {}

Completion::~Completion() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

bool Completion::is_this_thread() const noexcept { return serving == this; }
bool Completion::is_any_thread() noexcept { return serving != nullptr; }

void Completion::abandon(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (abandoned_) return;
  reason_ = reason;
  abandoned_ = true;
}

void Completion::throw_if_abandoned() const {
  if (abandoned_) throw Error(ErrorCode::kDeviceLost, reason_);
}

void Completion::watch(device::Event* event, Urgency urgency, Callback callback) {
  const auto now = Clock::now();
  const auto due = urgency == Urgency::kUrgent ? now : now + kLazyPeriod;
  // Notifying under the lock: once it is released, the last job may end and this object go.
  const std::scoped_lock lock(mutex_);
  incoming_.push_back({event, urgency, std::move(callback), now, due});
  has_incoming_ = true;
  changed_.notify_one();
}

Clock::time_point Completion::poll(std::vector<Watch>& watches) {
  const auto now = Clock::now();
  auto next = Clock::time_point::max();
  std::erase_if(watches, [&](const Watch& watch) { return !watch.callback; });
  for (Watch& watch : watches) {
    if (watch.due <= now) {
      std::optional<Error> fault;
      bool done = true;
      try {
        done = watch.event == nullptr || watch.event->done();
        if (!done) throw_if_abandoned();
      } catch (...) {
        done = true;
        fault = current_error();
      }
      if (done) {
        std::exchange(watch.callback, nullptr)(fault);
        if (watch.urgency == Urgency::kUrgent) last_news_ = Clock::now();
        continue;
      }
      const Clock::duration age = now - watch.since;
      const bool urgent = watch.urgency == Urgency::kUrgent;
      if (!urgent || age > kSpinTime) {
        watch.due =
            now + std::clamp<Clock::duration>(
                      age / kAgeOverPeriod, urgent ? microseconds(0) : kLazyPeriod, kLongestPeriod);
      }
    }
    next = std::min(next, watch.due);
  }
  return next;
}

void Completion::serve() {
  serving = this;
  device::name_thread("launcher-events");
  prctl(PR_SET_TIMERSLACK, 1000);  // Nanoseconds. By default a sleep may run 50 µs over.
  const device::Device::Scope scope(device_);
  std::vector<Watch> watches;
  while (true) {
    const Clock::time_point next = poll(watches);
    const auto now = Clock::now();
    const bool idle = next == Clock::time_point::max();
    if (next <= now || now < last_news_ + kLinger) {
      spin_until(microseconds(0), [this] { return has_incoming_.load(); });
      if (!has_incoming_) {
        std::this_thread::yield();
        continue;
      }
    }
    std::unique_lock lock(mutex_);
    if (idle) {
      changed_.wait(lock, [this] { return closing_ || !incoming_.empty(); });
      if (incoming_.empty()) return;
    } else {
      changed_.wait_until(lock, next, [this] { return !incoming_.empty(); });
    }
    std::ranges::move(incoming_, std::back_inserter(watches));
    incoming_.clear();
    has_incoming_ = false;
  }
}

}  // namespace launcher::runtime
