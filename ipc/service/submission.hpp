#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include "ipc/protocol/events.hpp"
#include "ipc/protocol/requests.hpp"
#include "launcher/launcher.hpp"

namespace launcher::ipc {

class Service;
class Session;

/// The runs of a program that one request asked for, and their events. Each run is a job, and
/// the first that is not done is the last. It must be owned by a shared_ptr.
class Submission : public std::enable_shared_from_this<Submission> {
 public:
  Submission(std::shared_ptr<Session> owner, RequestId id, Program program, GraphLabel graph,
             RunSettings settings);

  /// Starts the first run, without blocking. If it throws, no event was or will be sent.
  void start();

  /// Cancels the current run, or else the next. Any thread may call it.
  void cancel();

  [[nodiscard]] const Session& owner() const noexcept { return *owner_; }
  [[nodiscard]] std::int64_t first_job() const noexcept { return first_job_; }
  [[nodiscard]] std::int64_t last_job() const noexcept { return label(settings_.repeat).job; }
  [[nodiscard]] std::int64_t current_job() const noexcept { return label(run_).job; }

 private:
  [[nodiscard]] JobLabel label(std::int64_t run) const noexcept {
    return {first_job_ + run - 1, run, settings_.repeat};
  }

  void launch(std::int64_t run);
  /// Sends `accepted` unless it has been sent: a handler can run before submit() returns.
  void announce(std::int64_t run);
  void on_done(std::int64_t run, const JobResult& result);
  void report(std::int64_t run, JobResult result);
  void resume();
  void launch_next();

  const std::shared_ptr<Session> owner_;
  Service& service_;
  const RequestId id_;
  const Program program_;
  const GraphLabel graph_;
  const RunSettings settings_;
  const std::int64_t first_job_;

  std::atomic<std::int64_t> run_{1};
  /// Between two runs, waiting for the client to read. Whoever clears it starts the next.
  std::atomic<bool> paused_{false};
  std::atomic<bool> cancelled_{false};

  std::mutex mutex_;
  std::optional<Job> job_;      // Under mutex_, while a run is in the launcher.
  std::int64_t announced_ = 0;  // Under mutex_: the last run with an `accepted` event.
  std::int64_t ended_ = 0;      // Under mutex_: the last run that the launcher finished.
};

}  // namespace launcher::ipc
