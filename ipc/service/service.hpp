#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "ipc/protocol/events.hpp"
#include "ipc/service/ledger.hpp"
#include "ipc/service/limits.hpp"
#include "ipc/service/peer.hpp"
#include "ipc/service/pending_files.hpp"
#include "ipc/service/regions.hpp"
#include "ipc/service/scheduler.hpp"
#include "ipc/service/store.hpp"
#include "ipc/service/work_pool.hpp"
#include "launcher/launcher.hpp"

namespace launcher::ipc {

/// What all sessions share: the device, the threads, the open jobs and the named buffers.
/// Any thread may use it.
class Service {
 public:
  /// Opens the device. Throws as Launcher's constructor does.
  Service(const LauncherOptions& options, Registry registry, const Limits& limits, Ledger& ledger);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  /// Every session must be closed.
  ~Service();

  [[nodiscard]] Launcher& launcher() noexcept { return launcher_; }
  [[nodiscard]] const Registry& registry() const noexcept { return registry_; }
  [[nodiscard]] const Limits& limits() const noexcept { return limits_; }
  [[nodiscard]] Scheduler& scheduler() noexcept { return scheduler_; }
  [[nodiscard]] Store& store() noexcept { return store_; }
  [[nodiscard]] PendingFiles& pending_files() noexcept { return pending_files_; }
  [[nodiscard]] SharedAllocations& allocations() noexcept { return allocations_; }
  /// For work that may take long: parsing, compiling, mapping memory and writing files.
  [[nodiscard]] WorkPool& pool() noexcept { return pool_; }
  /// For starting and cancelling jobs, which must not queue behind that.
  [[nodiscard]] WorkPool& starters() noexcept { return starters_; }
  /// For timeouts, which must fire even if every launch is stuck.
  [[nodiscard]] WorkPool& clock() noexcept { return clock_; }
  std::int64_t new_handle() noexcept { return ledger_.next_handle++; }

  /// Much host memory has been dropped. Returns at once, and gives it back to the system once no
  /// more has been for a while.
  void tidy_soon();

  /// Sets what stop() and lose_device() call. They hold a lock meanwhile.
  void on_closing(std::function<void()> notify);
  /// Refuses new jobs from now on.
  void stop();
  /// Also ends every open job. The process must then exit without destroying the service.
  void lose_device(const std::string& reason);
  [[nodiscard]] bool stopping() const noexcept { return ledger_.stopping; }
  [[nodiscard]] bool device_lost() const noexcept { return device_lost_; }
  [[nodiscard]] bool closing() const noexcept { return stopping() || device_lost(); }
  /// The first reason that lose_device() was given.
  [[nodiscard]] std::string loss() const;
  /// Throws kDeviceLost once that has been called.
  void require_device() const;
  /// Throws kStopping or kDeviceLost if new jobs are refused.
  void require_open() const;

  void watch(const std::shared_ptr<Peer>& peer, const RequestId& id);
  void unwatch(const Peer& peer);
  /// Sends every watcher the lines that `format` makes for its request's id.
  template <typename Format>
  void tell_watchers(const Format& format) const {
    if (!has_watchers_) return;
    for (const auto& [peer, id] : watchers()) peer->send_batched(format(id));
  }

  void set_clients(std::size_t count) noexcept { clients_ = count; }
  [[nodiscard]] DaemonStatus status() const;

 private:
  using Watchers = std::vector<std::pair<std::shared_ptr<Peer>, RequestId>>;
  [[nodiscard]] Watchers watchers() const;

  Registry registry_;
  const Limits limits_;
  Ledger& ledger_;
  std::atomic<bool> device_lost_{false};
  std::atomic<bool> has_watchers_{false};
  std::atomic<std::size_t> clients_{0};
  PendingFiles pending_files_;
  SharedAllocations allocations_;

  mutable std::mutex mutex_;
  std::function<void()> on_closing_;  // Under mutex_.
  std::string loss_;                  // Under mutex_.
  bool ending_ = false;               // Under mutex_.
  Watchers watchers_;                 // Under mutex_.

  // A handler may still be returning from any of these until the launcher is destroyed.
  WorkPool pool_;
  WorkPool starters_;
  WorkPool clock_{1};
  std::shared_ptr<void> tidy_timer_;  // Under mutex_.
  Scheduler scheduler_{limits_, ledger_, starters_};
  Store store_{limits_, ledger_, pool_, device_lost_};
  Launcher launcher_;
};

}  // namespace launcher::ipc
