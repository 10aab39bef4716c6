#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "ipc/protocol/events.hpp"
#include "ipc/service/ledger.hpp"
#include "ipc/service/work_pool.hpp"
#include "launcher/launcher.hpp"

namespace launcher::ipc {

class Session;
class Submission;

/// What all sessions share: the device, the threads for slow work and the table of open jobs.
/// Any thread may use it.
class Service {
 public:
  /// Opens the device. Throws as Launcher's constructor does.
  Service(const LauncherOptions& options, Registry registry, Ledger& ledger);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  /// Every session must be idle.
  ~Service();

  [[nodiscard]] Launcher& launcher() noexcept { return launcher_; }
  [[nodiscard]] const Registry& registry() const noexcept { return registry_; }
  [[nodiscard]] WorkPool& pool() noexcept { return pool_; }

  /// Sets what stop() and lose_device() call. They hold a lock meanwhile.
  void on_closing(std::function<void()> notify);
  /// Refuses new jobs from now on.
  void stop();
  void lose_device();
  [[nodiscard]] bool stopping() const noexcept { return ledger_.stopping; }
  [[nodiscard]] bool device_lost() const noexcept { return device_lost_; }
  /// Throws kBusy or kDeviceLost if new jobs are refused.
  void require_open() const;

  /// The first of `count` consecutive job ids.
  std::int64_t reserve_jobs(std::int64_t count) { return ledger_.next_job.fetch_add(count); }
  void add(std::shared_ptr<Submission> submission);
  void remove(const Submission& submission);
  void count(JobState state);

  /// What `job` is a run of. Throws kInvalidRequest if that is over, or never was.
  [[nodiscard]] std::shared_ptr<Submission> find(std::int64_t job) const;
  /// Cancels the jobs of `owner`, or everybody's if it is null.
  void cancel_all(const Session* owner = nullptr);

  void set_clients(std::size_t count) noexcept { clients_ = count; }
  [[nodiscard]] DaemonStatus status() const;

 private:
  void notify_closing();

  Registry registry_;
  Ledger& ledger_;
  std::atomic<bool> device_lost_{false};
  std::atomic<std::size_t> clients_{0};

  mutable std::mutex mutex_;
  std::map<std::int64_t, std::shared_ptr<Submission>> open_;  // Under mutex_, by first job id.
  std::function<void()> on_closing_;                          // Under mutex_.
  JobCounts counts_;                                          // Under mutex_.

  // A handler may still be returning from post() until the launcher is destroyed.
  WorkPool pool_;
  Launcher launcher_;
};

}  // namespace launcher::ipc
