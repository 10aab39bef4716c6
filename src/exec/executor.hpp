#pragma once

#include "exec/plan_cache.hpp"
#include "exec/run.hpp"
#include "sync/brief_mutex.hpp"

namespace launcher::exec {

/// Accepts jobs and keeps count of them. Any thread may call it; all of it, construction and
/// destruction too, needs the device to be current.
class Executor {
 public:
  Executor(device::Device& device, const LauncherOptions& options, Generators generators,
           Fuser fuser);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  /// Waits for every open job.
  ~Executor();

  std::shared_ptr<const Loaded> prepare(const Graph& graph);
  /// See Request::blocking.
  std::shared_ptr<JobRun> submit(std::shared_ptr<const Loaded> program, RunOptions options,
                                 bool blocking);
  /// See Launcher.
  bool try_replay(const std::shared_ptr<const Loaded>& plain, const RunOptions& options,
                  Stream stream);
  /// See Launcher.
  bool fuse_ahead(const Loaded* program);
  [[nodiscard]] std::vector<Trial> trials(const Loaded* program) const;
  [[nodiscard]] LauncherStatus status() const;
  std::shared_ptr<void> allocate(std::size_t size_bytes, Memory memory) {
    return instances_.allocate(size_bytes, memory);
  }
  /// The caller has dropped device memory, which goes back to the system once no job is open.
  void note_freed(std::size_t size_bytes);
  /// See Launcher.
  void trim() { clean_up({}); }
  void abandon(const std::string& reason);

 private:
  void require_own(const Loaded* program) const;
  Request check(std::shared_ptr<const Loaded> program, RunOptions& options) const;
  std::uint64_t admit();
  Detached carry_out(Request request);
  void count_ended(JobState state);
  /// Frees, on another thread, what the caches no longer keep.
  void clean_up(PlanCache::Entries dropped);

  // Programs are checked against it, since they may outlive us.
  std::shared_ptr<const void> identity_ = std::make_shared<char>();
  std::size_t max_jobs_;
  std::atomic<bool> device_lost_ = false;
  std::atomic<bool> wants_trim_ = false;
  std::atomic<std::size_t> freed_bytes_ = 0;  // By the caller, since the last trim.

  mutable BriefMutex mutex_;
  std::condition_variable_any idle_;
  std::uint64_t last_id_ = 0;             // Under mutex_, like changes to services_.open_jobs.
  std::array<std::uint64_t, 3> ended_{};  // Under mutex_. By JobState.

  Services services_;
  PlanCache plans_;
  InstancePool instances_;
};

}  // namespace launcher::exec
