#include "ipc/service/service.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <iterator>
#include <utility>
#include <vector>

#include "ipc/service/submission.hpp"

namespace launcher::ipc {
namespace {

/// More than there may be cores, so that a few long compilations leave threads for the rest.
constexpr std::size_t kPoolThreads = 16;
constexpr std::size_t kMaxListedJobs = 100;

}  // namespace

Service::Service(const LauncherOptions& options, Registry registry, Ledger& ledger)
    : registry_(std::move(registry)), ledger_(ledger), pool_(kPoolThreads), launcher_(options) {}

Service::~Service() { pool_.join(); }

void Service::on_closing(std::function<void()> notify) {
  const std::scoped_lock lock(mutex_);
  on_closing_ = std::move(notify);
}

void Service::notify_closing() {
  const std::scoped_lock lock(mutex_);
  if (on_closing_) on_closing_();
}

void Service::stop() {
  if (!ledger_.stopping.exchange(true)) notify_closing();
}

void Service::lose_device() {
  if (!device_lost_.exchange(true)) notify_closing();
}

void Service::require_open() const {
  if (stopping()) throw Error(ErrorCode::kBusy, "the daemon is stopping and takes no new jobs");
  if (device_lost()) {
    throw Error(ErrorCode::kDeviceLost,
                "another job's fault took the device down, and this one was not started; "
                "connect again and resubmit it");
  }
}

void Service::add(std::shared_ptr<Submission> submission) {
  const std::int64_t first_job = submission->first_job();
  const std::scoped_lock lock(mutex_);
  open_.emplace(first_job, std::move(submission));
}

void Service::remove(const Submission& submission) {
  const std::scoped_lock lock(mutex_);
  open_.erase(submission.first_job());
}

void Service::count(JobState state) {
  const std::scoped_lock lock(mutex_);
  if (state == JobState::kDone) ++counts_.done;
  if (state == JobState::kFailed) ++counts_.failed;
  if (state == JobState::kCancelled) ++counts_.cancelled;
}

std::shared_ptr<Submission> Service::find(std::int64_t job) const {
  const std::scoped_lock lock(mutex_);
  if (const auto after = open_.upper_bound(job); after != open_.begin()) {
    const std::shared_ptr<Submission>& submission = std::prev(after)->second;
    if (job <= submission->last_job()) return submission;
  }
  throw Error(ErrorCode::kInvalidRequest, job >= 1 && job < ledger_.next_job
                                              ? fmt::format("job {} has already ended", job)
                                              : fmt::format("there is no job {}", job));
}

void Service::cancel_all(const Session* owner) {
  std::vector<std::shared_ptr<Submission>> chosen;
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [first_job, submission] : open_) {
      if (owner == nullptr || &submission->owner() == owner) chosen.push_back(submission);
    }
  }
  for (const auto& submission : chosen) submission->cancel();
}

DaemonStatus Service::status() const {
  DaemonStatus status{.state = "serving",
                      .pid = ledger_.supervisor_pid,
                      .serving_pid = ::getpid(),
                      .restarts = ledger_.restarts,
                      .clients = clients_,
                      .device = launcher_.device(),
                      .launcher = launcher_.status()};
  if (device_lost() || status.launcher.device_lost) status.state = "restarting";
  if (stopping()) status.state = "stopping";

  const std::scoped_lock lock(mutex_);
  status.jobs = counts_;
  status.jobs.open = open_.size();
  for (const auto& [first_job, submission] : open_) {
    if (status.open_jobs.size() == kMaxListedJobs) break;
    status.open_jobs.push_back(submission->current_job());
  }
  return status;
}

}  // namespace launcher::ipc
