#pragma once

#include <map>

#include "job/job_impl.hpp"
#include "job/loops.hpp"

namespace launcher::job {

/// What became of a step when its turn came.
struct StepRecord {
  /// kDone here means launched.
  TaskState state = TaskState::kCancelled;
  std::int8_t worker = -1;
  bool has_met_alarm = false;

  [[nodiscard]] bool stops_dependents() const noexcept {
    return state == TaskState::kFailed || state == TaskState::kSkipped || has_met_alarm;
  }
};

/// Turns "this stream has got this far" into task events, each after those that it depends on.
///
/// A step's record is written by the worker that launches it. The rest, apart from fail(), is for
/// the thread that ends the job.
class Reporter {
 public:
  /// `streams` gives the pool's number for each of the plan's streams.
  Reporter(std::shared_ptr<Job::Impl> job, const Form& form, const Instance& instance,
           const Schedule& schedule, std::vector<std::uint32_t> streams, bool sends_events);

  [[nodiscard]] bool sends_events() const noexcept { return sends_events_; }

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
  /// Whether the step has run, but a cancel may have cut short a body in it or before it.
  [[nodiscard]] bool is_cut_short(std::uint32_t step) const;
  /// Adds what its loops did to the step's events, which start at `first` of the batch.
  void describe_loops(std::uint32_t step, std::size_t first);
  Error blame_unfinished(const Error& fault);
  /// The user's tasks that are finished when a step is. Valid until the next call.
  std::span<const std::uint32_t> original_tasks(std::uint32_t step);
  /// Under mutex_. Why a part of the user's task failed, or null.
  [[nodiscard]] const Error* failure_of(std::uint32_t task) const;
  [[nodiscard]] std::string name_of(std::uint32_t task) const;

  std::shared_ptr<Job::Impl> job_;
  const graph::Structure& structure_;
  Loops loops_;
  bool sends_events_;
  const Schedule& schedule_;
  std::vector<std::uint32_t> streams_;
  std::vector<StepRecord> records_;
  std::vector<bool> follows_control_;   // By step; empty if there is no loop or branch.
  std::vector<std::uint32_t> reached_;  // By stream.
  std::vector<TaskEvent> batch_;
  std::vector<std::uint32_t> originals_;
  std::string fault_message_;
  bool closed_ = false;
  std::mutex mutex_;
  std::map<std::uint32_t, Error> failures_;  // Under mutex_. By the user's task.
};

/// The events of a job that ended before any task was launched.
std::vector<TaskEvent> events_for_all(const graph::Structure& form, TaskState state);

}  // namespace launcher::job
