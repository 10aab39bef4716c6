#include "job/reporter.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "graph/alarm.hpp"
#include "launcher/text.hpp"

namespace launcher::job {

Reporter::Reporter(std::shared_ptr<Job::Impl> job, const Form& form, const Instance& instance,
                   const Schedule& schedule, std::vector<std::uint32_t> streams, bool sends_events)
    : job_(std::move(job)),
      structure_(form.structure()),
      loops_(form, instance),
      sends_events_(sends_events),
      schedule_(schedule),
      streams_(std::move(streams)),
      records_(schedule.members.rows()),
      reached_(schedule.plan.streams.rows()) {
  if (structure_.controls.empty()) return;
  const auto is_control = [&](std::uint32_t task) {
    return structure_.tasks[task].control != graph::kNone;
  };
  follows_control_.resize(records_.size());
  for (std::uint32_t step = 0; step < records_.size(); ++step) {
    follows_control_[step] =
        std::ranges::any_of(schedule.members[step], is_control) ||
        std::ranges::any_of(schedule.edges[step],
                            [&](std::uint32_t parent) -> bool { return follows_control_[parent]; });
  }
}

void Reporter::fail(std::uint32_t step, const Error& error) {
  records_[step].state = TaskState::kFailed;
  const std::scoped_lock lock(mutex_);
  for (const std::uint32_t& task : schedule_.members[step]) {
    for (const std::uint32_t own :
         structure_.origin ? structure_.stands_for[task] : std::span(&task, 1)) {
      failures_.try_emplace(own, error.code(), error.what());
    }
  }
}

const Error* Reporter::failure_of(std::uint32_t task) const {
  const auto failure = failures_.find(task);
  return failure != failures_.end() ? &failure->second : nullptr;
}

void Reporter::reach(std::uint32_t stream, std::uint32_t position) {
  if (closed_) return;
  advance(stream, position);
  job_->deliver(std::exchange(batch_, {}));
}

// A stream that is being advanced is already past all that its step waits for, so the recursion
// visits each stream at most once.
void Reporter::advance(std::uint32_t stream, std::uint32_t position) {
  const plan::Plan& plan = schedule_.plan;
  for (; reached_[stream] < position; ++reached_[stream]) {
    const std::uint32_t step = plan.streams[stream][reached_[stream]];
    for (const std::uint32_t parent : plan.waits[step]) {
      advance(plan.stream_of[parent], plan.position_of[parent] + 1);
    }
    if (sends_events_) emit(step);
  }
}

void Reporter::emit(std::uint32_t step) {
  const StepRecord record = records_[step];
  TaskEvent event{.state = record.state};
  if (record.state == TaskState::kDone || record.state == TaskState::kFailed) {
    event.worker =
        record.worker;  // NOLINT(bugprone-signed-char-misuse): a number, not a character.
    event.stream = static_cast<int>(streams_[schedule_.plan.stream_of[step]]);
  }
  if (is_cut_short(step)) event.state = TaskState::kCancelled;
  const std::size_t first = batch_.size();
  for (const std::uint32_t task : original_tasks(step)) {
    event.task = static_cast<TaskId>(task);
    event.id = structure_.as_written().task_name(task);
    TaskEvent& added = batch_.emplace_back(event);
    if (record.state == TaskState::kDone) continue;
    // If a pass has split the task, an earlier step may be the one that failed.
    const std::scoped_lock lock(mutex_);
    if (const Error* failure = failure_of(task)) {
      added.state = TaskState::kFailed;
      added.message = failure->what();
    } else if (record.state == TaskState::kFailed) {
      added.message = fault_message_;
    }
  }
  if (!structure_.controls.empty()) describe_loops(step, first);
}

bool Reporter::is_cut_short(std::uint32_t step) const {
  return !follows_control_.empty() && follows_control_[step] &&
         records_[step].state == TaskState::kDone && job_->is_cancelled() &&
         loops_.is_interrupted();
}

void Reporter::describe_loops(std::uint32_t step, std::size_t first) {
  for (const std::uint32_t task : schedule_.members[step]) {
    const std::optional<device::LoopStatus> status = loops_.status_of(task);
    if (!status) continue;
    const auto own = static_cast<TaskId>(structure_.origin ? structure_.completes[task][0] : task);
    TaskEvent& event = *std::ranges::find(std::span(batch_).subspan(first), own, &TaskEvent::task);
    event.rounds = static_cast<std::int64_t>(status->rounds);
    if (event.state != TaskState::kDone || status->state == device::LoopStatus::kDone) continue;
    event.state = TaskState::kFailed;
    event.message = status->state == device::LoopStatus::kOverrun
                        ? graph::cause_of_overrun(
                              structure_, structure_.controls[structure_.tasks[task].control])
                        : "it was stopped, since a task has failed";
  }
}

std::span<const std::uint32_t> Reporter::original_tasks(std::uint32_t step) {
  if (!structure_.origin) return schedule_.members[step];
  originals_.clear();
  for (const std::uint32_t task : schedule_.members[step]) {
    std::ranges::copy(structure_.completes[task], std::back_inserter(originals_));
  }
  return originals_;
}

std::string Reporter::name_of(std::uint32_t task) const {
  return quote(structure_.as_written().task_name(task));
}

Error Reporter::blame_unfinished(const Error& fault) {
  constexpr std::size_t kMostNamed = 8;
  std::vector<std::string> named;
  std::size_t count = 0;
  for (std::uint32_t step = 0; step < records_.size(); ++step) {
    TaskState& state = records_[step].state;
    if (schedule_.plan.position_of[step] < reached_[schedule_.plan.stream_of[step]]) continue;
    if (state == TaskState::kCancelled && !job_->is_cancelled()) state = TaskState::kSkipped;
    if (state != TaskState::kDone) continue;
    state = TaskState::kFailed;
    for (const std::uint32_t task : original_tasks(step)) {
      if (count++ < kMostNamed) named.push_back(name_of(task));
    }
  }
  fault_message_ = fmt::format("not known to have finished: {}", fault.what());
  if (count == 0) return fault;
  return {fault.code(),
          fmt::format("{}; in flight: {}{}", fault.what(), fmt::join(named, ", "),
                      count > kMostNamed ? fmt::format(" and {} more", count - kMostNamed) : "")};
}

void Reporter::close(const std::optional<Error>& fault, JobResult& result) {
  if (fault) {
    result.error = blame_unfinished(*fault);
  } else if (const std::scoped_lock lock(mutex_); !failures_.empty()) {
    const auto& [task, error] = *failures_.begin();
    result.error.emplace(error.code(),
                         fmt::format("task {} failed: {}", name_of(task), error.what()));
  }
  if (sends_events_) {
    for (std::uint32_t stream = 0; stream < reached_.size(); ++stream) {
      advance(stream, static_cast<std::uint32_t>(schedule_.plan.streams[stream].size()));
    }
    job_->deliver(std::exchange(batch_, {}));
  }
  if (result.error) {
    result.state = JobState::kFailed;
  } else if (job_->is_cancelled() && ((!structure_.controls.empty() && loops_.is_interrupted()) ||
                                      std::ranges::find(records_, TaskState::kCancelled,
                                                        &StepRecord::state) != records_.end())) {
    result.state = JobState::kCancelled;
  }
  if (result.state != JobState::kDone ||
      std::ranges::any_of(records_, &StepRecord::has_met_alarm)) {
    result.task_states.resize(structure_.as_written().tasks.size());
    for (std::uint32_t step = 0; step < records_.size(); ++step) {
      for (const std::uint32_t task : original_tasks(step)) {
        result.task_states[task] = is_cut_short(step) ? TaskState::kFailed : records_[step].state;
      }
    }
    const std::scoped_lock lock(mutex_);
    for (const auto& failure : failures_) result.task_states[failure.first] = TaskState::kFailed;
  }
  closed_ = true;
  job_.reset();
}

std::vector<TaskEvent> events_for_all(const graph::Structure& form, TaskState state) {
  const graph::Structure& structure = form.as_written();
  std::vector<TaskEvent> events;
  events.reserve(structure.tasks.size());
  for (std::size_t task = 0; task < structure.tasks.size(); ++task) {
    events.push_back({static_cast<TaskId>(task), structure.task_name(task), state});
  }
  return events;
}

}  // namespace launcher::job
