#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "ipc/protocol/events.hpp"
#include "ipc/protocol/requests.hpp"
#include "ipc/service/scheduler.hpp"
#include "ipc/service/work.hpp"

namespace launcher::ipc {

class Session;

/// The runs that one request asked for, and their events. Each run is a job, and the first that is
/// not done is the last. It must be owned by a shared_ptr. Any thread may use it.
class Submission final : public Scheduler::Series, public std::enable_shared_from_this<Submission> {
 public:
  Submission(std::shared_ptr<Session> owner, RequestId id, Work work, RunSettings settings);

  void start(std::int64_t unmet) override;
  void start_soon() override;
  /// Cancels the current run, or else the next.
  void cancel() override;
  void hurry() override { resume(); }
  [[nodiscard]] std::int64_t current_job() const override { return label(run_).job; }

  /// Sends `accepted` unless it has been sent: a run can end before its launch returns.
  void announce(std::int64_t run);

 private:
  [[nodiscard]] JobLabel label(std::int64_t run) const noexcept {
    return {first_job() + run - 1, run, settings_.repeat};
  }

  /// Reads the files that it had to wait for, and launches the first run.
  void read_files_and_launch();
  void launch(std::int64_t run, std::int64_t unmet = 0);
  void require_runnable(std::int64_t unmet) const;
  void submit(std::int64_t run);
  /// Ends a run that the launcher never saw: as failed, or else as cancelled.
  void skip(std::int64_t run, const std::optional<Error>& error);
  void on_tasks(std::int64_t run, std::span<const TaskEvent> tasks);
  void send_tasks(std::int64_t run, std::span<const TaskEvent> tasks);
  /// Under mutex_. Sends the progress of the run's loops in a moment, and so on until it ends.
  void watch_loops(std::int64_t run);
  void send_end(std::int64_t run, const JobResult& result, const JobNotes& notes);
  void on_done(std::int64_t run, const JobResult& result);
  void report(std::int64_t run, JobResult result);
  /// Copies outputs and writes files.
  void deliver(const JobResult& result, JobNotes& notes) const;
  void let_go(JobState state);
  void resume();
  /// Starts the next run once the client has read this one's events, or another job is waiting.
  void pause();

  // In submission_timeout.cpp.
  void on_timeout(std::int64_t run);
  /// Sends the last event of a run whose tasks go on.
  void on_overdue(std::int64_t run);
  void on_stuck(std::int64_t run);
  [[nodiscard]] Error timeout_error(std::string_view detail) const;

  /// Has the client's thread take a short step. It has to write the step's events anyway.
  void soon(const std::function<void()>& step);

  const std::shared_ptr<Session> owner_;
  Service& service_;
  const RequestId id_;
  const GraphLabel graph_;
  const RunSettings settings_;
  const std::chrono::milliseconds timeout_;
  /// For the thread that starts or reports a run. It is emptied before the last event.
  Work work_;

  std::atomic<std::int64_t> run_{1};
  /// Between two runs, waiting for the client to read. Whoever clears it starts the next.
  std::atomic<bool> paused_{false};
  std::atomic<bool> cancelled_{false};
  std::atomic<bool> timed_out_{false};
  /// on_overdue() has sent the last event. Set under mutex_.
  std::atomic<bool> overdue_{false};

  std::mutex mutex_;
  std::optional<Job> job_;        // Under mutex_, while a run is in the launcher.
  std::shared_ptr<void> timer_;   // Likewise.
  std::shared_ptr<void> ticker_;  // Likewise.
  std::int64_t announced_ = 0;    // Under mutex_: the last run with an `accepted` event.
  std::int64_t ended_ = 0;        // Under mutex_: the last run that the launcher finished.
  /// Under mutex_, and only with a timeout: by task, whether this run has sent its event.
  std::vector<bool> task_sent_;
};

}  // namespace launcher::ipc
