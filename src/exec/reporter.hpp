#pragma once

#include <map>

#include "exec/compiled.hpp"
#include "exec/job_run.hpp"

namespace launcher::exec {

/// What became of a step when its turn came.
struct StepRecord {
  /// kDone here means launched.
  TaskState state = TaskState::kCancelled;
  std::int8_t worker = -1;
};

/// Turns "this stream has got this far" into task events, each after those that it depends on.
///
/// A step's record is written by the worker that launches it. The rest, apart from fail(), is for
/// the thread that ends the job.
class Reporter {
 public:
  /// `streams` gives the pool's number for each of the plan's streams.
  Reporter(std::shared_ptr<JobRun> job, const graph::Structure& structure, const Schedule& schedule,
           std::vector<std::uint32_t> streams);

  StepRecord& record(std::uint32_t step) noexcept { return records_[step]; }
  /// Any worker may call it, for the step that it has in hand.
  void fail(std::uint32_t step, const Error& error);

  /// The device has finished the stream's steps before `position`, and so all that they waited for.
  /// After close() it does nothing, and touches neither the structure nor the schedule.
  void reach(std::uint32_t stream, std::uint32_t position);
  /// Reports the rest, and sets the job's state and error. With a `fault`, what was launched and
  /// is not known to have finished has failed.
  void close(const std::optional<Error>& fault, JobResult& result);

 private:
  void advance(std::uint32_t stream, std::uint32_t position);
  void emit(std::uint32_t step);
  Error blame_unfinished(const Error& fault);
  /// The user's tasks that a step stands for. Valid until the next call.
  std::span<const std::uint32_t> original_tasks(std::uint32_t step);
  [[nodiscard]] std::string name_of(std::uint32_t task) const;

  std::shared_ptr<JobRun> job_;
  const graph::Structure& structure_;
  const Schedule& schedule_;
  std::vector<std::uint32_t> streams_;
  std::vector<StepRecord> records_;
  std::vector<std::uint32_t> reached_;  // By stream.
  std::vector<TaskEvent> batch_;
  std::vector<std::uint32_t> originals_;
  std::string fault_message_;
  bool closed_ = false;
  std::mutex mutex_;
  std::map<std::uint32_t, Error> failures_;  // Under mutex_. By step.
};

/// The events of a job that ended before any task was launched.
std::vector<TaskEvent> events_for_all(const graph::Structure& form, TaskState state);

}  // namespace launcher::exec
