#pragma once

#include "job/run.hpp"
#include "program/plan_cache.hpp"
#include "sync/brief_mutex.hpp"

namespace launcher::job {

/// Accepts jobs and keeps count of them. Any thread may call it; all of it, construction and
/// destruction too, needs the device to be current.
class Executor {
 public:
  /// What it is given, since it knows no operation and no pass.
  struct Parts {
    runtime::Generators generators;
    std::span<const passes::Pass> passes;
    tune::Store store;
  };

  Executor(device::Device& device, const LauncherOptions& options, Parts parts);
  Executor(const Executor&) = delete;
  Executor& operator=(const Executor&) = delete;
  /// Waits for every open job.
  ~Executor();

  ProgramPtr prepare(const Graph& graph);
  /// See Request::blocking.
  std::shared_ptr<Job::Impl> submit(ProgramPtr program, RunOptions options, bool blocking);
  /// See Launcher.
  bool try_replay(ProgramPtr program, const RunOptions& options, Stream stream);
  /// See Launcher.
  bool fuse_ahead(const Program::Impl* program);
  [[nodiscard]] std::vector<Trial> trials(const Program::Impl* program) const;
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
  void require_own(const Program::Impl* program) const;
  Facilities facilities() noexcept { return {services_, instances_, lookahead_, calibration_}; }
  std::uint64_t admit();
  Detached carry_out(Request request);
  void count_ended(JobState state);
  /// Frees, on another thread, what the caches no longer keep.
  void clean_up(program::PlanCache::Entries dropped);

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
  program::PlanCache plans_;
  program::InstancePool instances_;
  program::Lookahead lookahead_;
  trace::Calibration calibration_;
};

}  // namespace launcher::job
