#include "job/job_impl.hpp"

#include <algorithm>

#include "sync/spin.hpp"

namespace launcher {

namespace {

// How many handlers this thread is inside.
thread_local int handler_depth = 0;

}  // namespace

struct Job::Impl::Offer {
  std::function<void()> work;
  std::atomic<bool> taken = false;
};

Job::Impl::Impl(std::uint64_t id, runtime::Services& services, RunOptions& options)
    : id_(id),
      services_(services),
      lender_(services.streams.lender(options.priority)),
      completion_(services.choose_completion()),
      wants_task_events_(options.on_tasks),
      quick_handlers_(options.quick_handlers || (!options.on_tasks && !options.on_done)),
      on_tasks_(std::exchange(options.on_tasks, nullptr)),
      on_done_(std::exchange(options.on_done, nullptr)) {}

void Job::Impl::cancel() noexcept {
  if (cancelled_.exchange(true)) return;
  const std::scoped_lock lock(mutex_);
  if (!launched_) lender_.withdraw(&cancelled_);
  if (loops_ != nullptr) loops_->stop();
}

void Job::Impl::set_loops(const job::Loops* loops) {
  const std::scoped_lock lock(mutex_);
  loops_ = loops;
  if (loops_ != nullptr && cancelled_) loops_->stop();
}

std::vector<LoopCount> Job::Impl::running_loops() {
  const std::scoped_lock lock(mutex_);
  return loops_ != nullptr ? loops_->counts(true) : std::vector<LoopCount>();
}

void Job::Impl::offer(std::function<void()> work) {
  auto offer = std::make_shared<Offer>();
  offer->work = std::move(work);
  if (!wants_task_events_) {
    const std::scoped_lock lock(mutex_);
    offers_.push_back(offer);
  }
  services_.workers.post(runtime::Pool::kLaunch, [offer] {
    if (!offer->taken.exchange(true)) offer->work();
  });
}

void Job::Impl::take_offers() {
  std::unique_lock lock(mutex_);
  const auto offers = std::exchange(offers_, {});
  lock.unlock();
  for (const auto& offer : offers) {
    if (offer->taken.exchange(true)) continue;
    // The job cannot end, nor therefore the launcher, until the work has been done.
    const runtime::Workers::Guest guest(services_.workers);
    offer->work();
  }
}

void Job::Impl::refuse_own_handler() const {
  if (handler_thread_.load() != std::this_thread::get_id()) return;
  throw Error(ErrorCode::kInvalidArgument,
              "a handler cannot wait for its own job, which ends only when the handler returns");
}

bool Job::Impl::wait_for(std::optional<runtime::Clock::duration> timeout) {
  if (ended_) return true;
  if (!timeout) {
    refuse_own_handler();
    take_offers();
    // Every handler thread may be waiting like this one, so it calls this job's handlers itself.
    while (handler_depth > 0 && !ended_) {
      call_handlers_if_due();
      std::unique_lock lock(mutex_);
      changed_.wait(lock, [this] { return ended_ || handlers_due_; });
    }
  }
  const runtime::Clock::duration spin =
      std::min<runtime::Clock::duration>(runtime::kSpinTime, timeout.value_or(runtime::kSpinTime));
  const auto has_ended = [this] { return ended_.load(); };
  if (spin_until(spin, has_ended)) return true;
  std::unique_lock lock(mutex_);
  constexpr std::chrono::hours kForever{24 * 365 * 100};  // Longer would overflow the clock.
  return changed_.wait_for(
      lock, std::min<runtime::Clock::duration>(timeout.value_or(kForever), kForever) - spin,
      has_ended);
}

void Job::Impl::order_before(Stream stream) {
  take_offers();
  const auto is_launched = [this] { return launched_.load(); };
  spin_until(runtime::kSpinTime, is_launched);
  std::unique_lock lock(mutex_);
  changed_.wait(lock, is_launched);
  if (tails_.empty()) return;
  const device::Device::Scope scope(services_.workers.device());
  services_.workers.device().require_live(stream);
  for (device::Event* tail : tails_) tail->await_on(stream);
}

void Job::Impl::set_launched(std::vector<device::Event*> tails) {
  {
    const std::scoped_lock lock(mutex_);
    tails_ = std::move(tails);
    launched_ = true;
  }
  changed_.notify_all();
}

void Job::Impl::forget_tails() { set_launched({}); }

void Job::Impl::deliver(std::vector<TaskEvent> events) {
  if (events.empty()) return;
  std::unique_lock lock(mutex_);
  if (undelivered_.empty()) {
    undelivered_ = std::move(events);
  } else {
    std::ranges::move(events, std::back_inserter(undelivered_));
  }
  schedule_handlers(lock);
}

void Job::Impl::finish(JobResult result, std::function<void()> ended) {
  std::unique_lock lock(mutex_);
  result_ = std::move(result);
  on_ended_ = std::move(ended);
  schedule_handlers(lock);
}

void Job::Impl::schedule_handlers(std::unique_lock<std::mutex>& lock) {
  if (std::exchange(calling_handlers_, true)) return;
  if (quick_handlers_) {
    lock.unlock();
    call_handlers();
  } else {
    handlers_due_ = true;
    changed_.notify_all();
    services_.workers.post(runtime::Pool::kHandlers,
                           [self = shared_from_this()] { self->call_handlers_if_due(); });
  }
}

template <typename Handler, typename Argument>
void Job::Impl::call(const Handler& handler, const Argument& argument) {
  if (!handler) return;
  handler_thread_ = std::this_thread::get_id();
  ++handler_depth;
  try {
    handler(argument);
  } catch (...) {
    if (handler_failure_.empty()) {
      handler_failure_ = std::string("a handler threw: ") + current_error().what();
    }
  }
  --handler_depth;
  handler_thread_ = std::thread::id();
}

void Job::Impl::call_handlers_if_due() {
  std::unique_lock lock(mutex_);
  if (!std::exchange(handlers_due_, false)) return;
  lock.unlock();
  call_handlers();
}

void Job::Impl::call_handlers() {
  std::unique_lock lock(mutex_);
  while (!undelivered_.empty()) {
    const std::vector<TaskEvent> events = std::exchange(undelivered_, {});
    lock.unlock();
    call(on_tasks_, events);
    lock.lock();
  }
  if (!on_ended_) {
    calling_handlers_ = false;
    return;
  }
  const std::function<void()> ended = std::exchange(on_ended_, nullptr);
  lock.unlock();
  const auto note_failure = [this] {
    if (!handler_failure_.empty()) result_.warnings.push_back(std::exchange(handler_failure_, {}));
  };
  note_failure();
  call(on_done_, result_);
  note_failure();
  on_tasks_ = nullptr;
  on_done_ = nullptr;
  ended();
  lock.lock();
  ended_ = true;
  lock.unlock();
  changed_.notify_all();
}

}  // namespace launcher
