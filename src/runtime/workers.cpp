#include "runtime/workers.hpp"

#include <algorithm>
#include <string>

#include "runtime/arenas.hpp"

namespace launcher::runtime {
namespace {

constexpr int kMinHostThreads = 4;
constexpr int kHandlerThreads = 8;
constexpr int kChoreThreads = 8;

thread_local const Workers* serving = nullptr;

// oneTBB's threads belong to the process and move between arenas, so each is named once.
void name_once() {
  thread_local bool named = false;
  if (!std::exchange(named, true)) device::name_thread("launcher-worker");
}

}  // namespace

Workers::Arenas::Arenas(int threads)
    : launch(threads + kGuestSlots, kGuestSlots),
      host(std::max(threads, kMinHostThreads)),
      handlers(kHandlerThreads),
      chores(kChoreThreads) {
  launch.initialize();
}

OnWorker::OnWorker(Workers& workers) noexcept
    : scope_(workers.device()), outer_(std::exchange(serving, &workers)) {
  if (workers.current() >= 0) name_once();
}

OnWorker::~OnWorker() { serving = outer_; }

Workers::Workers(device::Device& device, int threads)
    : device_(device), threads_(threads), arenas_(std::make_unique<Arenas>(threads)) {}

Workers::~Workers() { drain(); }

void Workers::post(Pool pool, std::function<void()> work) {
  auto owned = std::make_unique<std::function<void()>>(std::move(work));
  count_begun();
  handing_over(owned.get());
  const auto task = [this, pool, posted = owned.release()] {
    taking_over(posted);
    const auto run = [posted] { (*std::unique_ptr<std::function<void()>>(posted))(); };
    if (pool == Pool::kLaunch) {
      const OnWorker mark(*this);
      run();
    } else {
      name_once();
      const device::Device::Scope scope(device_);
      run();
    }
    count_ended();
  };
  switch (pool) {
    case Pool::kLaunch:
      arenas_->launch.enqueue(task);
      break;
    case Pool::kHost:
      arenas_->host.post(task);
      break;
    case Pool::kHandlers:
      arenas_->handlers.post(task);
      break;
    case Pool::kChores:
      arenas_->chores.post(task);
      break;
  }
}

void Workers::count_begun() {
  const std::scoped_lock lock(mutex_);
  ++posted_;
}

void Workers::count_ended() {
  const std::scoped_lock lock(mutex_);
  if (--posted_ == 0) drained_.notify_all();
}

Workers::Guest::Guest(Workers& workers) : workers_(workers), scope_(workers.device()) {
  workers.count_begun();
}

Workers::Guest::~Guest() {
  scope_.reset();
  workers_.count_ended();
}

void Workers::drain() {
  std::unique_lock lock(mutex_);
  drained_.wait(lock, [this] { return posted_ == 0; });
}

int Workers::current() const noexcept {
  if (serving != this) return -1;
  return std::max(tbb::this_task_arena::current_thread_index() - Arenas::kGuestSlots, -1);
}

}  // namespace launcher::runtime
