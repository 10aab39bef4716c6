#include "exec/reporter.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "launcher/text.hpp"

namespace launcher::exec {
namespace {

// The structure that the user built.
const graph::Structure* original(const graph::Structure& structure) {
  return structure.origin ? structure.origin.get() : &structure;
}

}  // namespace

Reporter::Reporter(std::shared_ptr<JobRun> job, const graph::Structure& structure,
                   const Schedule& schedule, std::vector<std::uint32_t> streams)
    : job_(std::move(job)),
      structure_(structure),
      schedule_(schedule),
      streams_(std::move(streams)),
      records_(schedule.members.rows()),
      reached_(schedule.plan.streams.rows()) {}

void Reporter::fail(std::uint32_t step, const Error& error) {
  records_[step].state = TaskState::kFailed;
  const std::scoped_lock lock(mutex_);
  failures_.try_emplace(step, error.code(), error.what());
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
    if (job_->wants_task_events()) emit(step);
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
  if (record.state == TaskState::kFailed) {
    const std::scoped_lock lock(mutex_);
    const auto failure = failures_.find(step);
    event.message = failure == failures_.end() ? fault_message_ : failure->second.what();
  }
  for (const std::uint32_t task : original_tasks(step)) {
    event.task = static_cast<TaskId>(task);
    event.id = original(structure_)->task_name(task);
    batch_.push_back(event);
  }
}

std::span<const std::uint32_t> Reporter::original_tasks(std::uint32_t step) {
  if (!structure_.origin) return schedule_.members[step];
  originals_.clear();
  for (const std::uint32_t task : schedule_.members[step]) {
    std::ranges::copy(structure_.stands_for[task], std::back_inserter(originals_));
  }
  return originals_;
}

std::string Reporter::name_of(std::uint32_t task) const {
  return quote(original(structure_)->task_name(task));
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
    const auto& [step, error] = *failures_.begin();
    result.error.emplace(
        error.code(),
        fmt::format("task {} failed: {}", name_of(original_tasks(step).front()), error.what()));
  }
  if (job_->wants_task_events()) {
    for (std::uint32_t stream = 0; stream < reached_.size(); ++stream) {
      advance(stream, static_cast<std::uint32_t>(schedule_.plan.streams[stream].size()));
    }
    job_->deliver(std::exchange(batch_, {}));
  }
  if (result.error) {
    result.state = JobState::kFailed;
  } else if (job_->is_cancelled() && std::ranges::find(records_, TaskState::kCancelled,
                                                       &StepRecord::state) != records_.end()) {
    result.state = JobState::kCancelled;
  }
  if (result.state != JobState::kDone) {
    result.task_states.resize(original(structure_)->tasks.size());
    for (std::uint32_t step = 0; step < records_.size(); ++step) {
      for (const std::uint32_t task : original_tasks(step)) {
        result.task_states[task] = records_[step].state;
      }
    }
  }
  closed_ = true;
  job_.reset();
}

std::vector<TaskEvent> events_for_all(const graph::Structure& form, TaskState state) {
  const graph::Structure& structure = *original(form);
  std::vector<TaskEvent> events;
  events.reserve(structure.tasks.size());
  for (std::size_t task = 0; task < structure.tasks.size(); ++task) {
    events.push_back({static_cast<TaskId>(task), structure.task_name(task), state});
  }
  return events;
}

}  // namespace launcher::exec
