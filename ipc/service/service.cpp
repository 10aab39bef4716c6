#include "ipc/service/service.hpp"

#include <malloc.h>
#include <unistd.h>

#include <utility>

namespace launcher::ipc {
namespace {

/// For reports and releases. Slow requests bring threads of their own.
constexpr std::size_t kPoolThreads = 8;
constexpr std::size_t kStarterThreads = 2;
constexpr std::size_t kMaxListedJobs = 100;
constexpr std::chrono::seconds kTidyDelay{1};

}  // namespace

Service::Service(const LauncherOptions& options, Registry registry, const Limits& limits,
                 Ledger& ledger)
    : registry_(std::move(registry)),
      limits_(limits),
      ledger_(ledger),
      pool_(kPoolThreads),
      starters_(kStarterThreads),
      launcher_(options) {}

Service::~Service() {
  {
    const std::scoped_lock lock(mutex_);
    ending_ = true;
    tidy_timer_.reset();
  }
  store_.clear();
  clock_.join();
  starters_.join();
  pool_.join();
}

void Service::tidy_soon() {
  const std::scoped_lock lock(mutex_);
  if (ending_) return;
  launcher_.trim();
  // The allocator keeps what is freed, in an arena for each thread that happened to need it.
  tidy_timer_ = clock_.post_after(kTidyDelay, [this] { pool_.post([] { ::malloc_trim(0); }); });
}

void Service::on_closing(std::function<void()> notify) {
  const std::scoped_lock lock(mutex_);
  on_closing_ = std::move(notify);
}

void Service::stop() {
  const std::scoped_lock lock(mutex_);
  if (!ledger_.stopping.exchange(true) && on_closing_) on_closing_();
}

void Service::lose_device(const std::string& reason) {
  {
    const std::scoped_lock lock(mutex_);
    if (device_lost_.exchange(true)) return;
    loss_ = reason;
    store_.note_loss(reason);
    if (on_closing_) on_closing_();
  }
  scheduler_.flush();
  launcher_.abandon(reason);
}

std::string Service::loss() const {
  const std::scoped_lock lock(mutex_);
  return loss_;
}

void Service::require_device() const {
  if (!device_lost()) return;
  throw Error(ErrorCode::kDeviceLost,
              "this was not started, so connect again and resend it: " + loss());
}

void Service::require_open() const {
  if (stopping()) throw Error(ErrorCode::kStopping, "the daemon is stopping and takes no new jobs");
  require_device();
}

void Service::watch(const std::shared_ptr<Peer>& peer, const RequestId& id) {
  const std::scoped_lock lock(mutex_);
  // Under the lock, so that the answer comes before any job's events, and none after it is missed.
  has_watchers_ = true;
  peer->send(plain_event(id, "watching"));
  std::erase_if(watchers_, [&](const auto& watcher) { return watcher.first == peer; });
  watchers_.emplace_back(peer, id);
}

void Service::unwatch(const Peer& peer) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(watchers_, [&](const auto& watcher) { return watcher.first.get() == &peer; });
  has_watchers_ = !watchers_.empty();
}

Service::Watchers Service::watchers() const {
  const std::scoped_lock lock(mutex_);
  return watchers_;
}

DaemonStatus Service::status() const {
  DaemonStatus status{.state = "serving",
                      .pid = ledger_.supervisor_pid,
                      .serving_pid = ::getpid(),
                      .restarts = ledger_.restarts,
                      .clients = clients_,
                      .jobs = scheduler_.counts(),
                      .open_jobs = scheduler_.oldest(kMaxListedJobs),
                      .device = launcher_.device(),
                      .launcher = launcher_.status(),
                      .memory = store_.counts()};
  if (device_lost() || status.launcher.device_lost) {
    status.state = "restarting";
  } else {
    status.free_bytes = launcher_.free_bytes();
  }
  if (stopping()) status.state = "stopping";
  return status;
}

}  // namespace launcher::ipc
