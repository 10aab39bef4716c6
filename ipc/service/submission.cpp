#include "ipc/service/submission.hpp"

#include <filesystem>
#include <utility>
#include <vector>

#include "ipc/service/output_folder.hpp"
#include "ipc/service/session.hpp"

namespace launcher::ipc {
namespace {

// Events up to these sizes are written by the thread that detects completion. That takes about
// as long as waking another thread would.
constexpr std::size_t kMaxQuickTasks = 64;
constexpr std::size_t kMaxQuickValues = 256;

bool has_few_values(const JobResult& result) {
  std::size_t values = 0;
  for (const NamedArray& output : result.outputs) values += inline_size(output.array.type().shape);
  return values <= kMaxQuickValues;
}

}  // namespace

Submission::Submission(std::shared_ptr<Session> owner, RequestId id, Program program,
                       GraphLabel graph, RunSettings settings)
    : owner_(std::move(owner)),
      service_(owner_->service()),
      id_(std::move(id)),
      program_(std::move(program)),
      graph_(std::move(graph)),
      settings_(std::move(settings)),
      first_job_(service_.reserve_jobs(settings_.repeat)) {}

void Submission::start() {
  service_.add(shared_from_this());
  try {
    launch(1);
  } catch (...) {
    service_.remove(*this);
    throw;
  }
}

void Submission::cancel() {
  cancelled_ = true;
  std::optional<Job> job;
  {
    const std::scoped_lock lock(mutex_);
    job = job_;
  }
  if (job) job->cancel();
  resume();
}

void Submission::launch(std::int64_t run) {
  RunOptions options{.mode = settings_.mode};
  options.quick_handlers = !settings_.task_events || graph_.tasks <= kMaxQuickTasks;
  if (settings_.task_events) {
    options.on_tasks = [self = shared_from_this(), run](std::span<const TaskEvent> tasks) {
      self->announce(run);
      self->owner_->peer().send(task_events(self->id_, self->label(run).job, tasks));
    };
  }
  options.on_done = [self = shared_from_this(), run](const JobResult& result) {
    self->on_done(run, result);
  };

  const Job job = service_.launcher().submit(program_, std::move(options));
  {
    const std::scoped_lock lock(mutex_);
    if (ended_ < run) job_ = job;
  }
  if (cancelled_) job.cancel();
  announce(run);
}

void Submission::announce(std::int64_t run) {
  const std::scoped_lock lock(mutex_);
  if (announced_ >= run) return;
  announced_ = run;
  owner_->peer().send(accepted_event(id_, label(run), graph_, service_.launcher().device()));
}

void Submission::on_done(std::int64_t run, const JobResult& result) {
  announce(run);
  {
    const std::scoped_lock lock(mutex_);
    ended_ = run;
    job_.reset();
  }
  if (result.state == JobState::kDone && settings_.out.empty() && has_few_values(result)) {
    report(run, result);
  } else {
    service_.pool().post([self = shared_from_this(), run, result] { self->report(run, result); });
  }
}

void Submission::report(std::int64_t run, JobResult result) {
  std::vector<std::filesystem::path> files;
  if (result.state != JobState::kDone) {
    // Before the client hears of it, so that its next connection waits for a working process.
    const bool faulted = result.error && result.error->code() == ErrorCode::kDeviceLost;
    if (faulted || service_.launcher().status().device_lost) service_.lose_device();
  } else if (run == settings_.repeat) {
    try {
      if (!settings_.out.empty()) files = save_outputs(settings_.out, result.outputs);
    } catch (...) {
      result.state = JobState::kFailed;
      result.error = current_error(ErrorCode::kIoError);
    }
  } else if (cancelled_) {
    // Short runs can all outrun the cancel, yet the series must end, and say why.
    result.state = JobState::kCancelled;
  }

  const bool last = run == settings_.repeat || result.state != JobState::kDone;
  service_.count(result.state);
  if (last) service_.remove(*this);
  owner_->peer().send(job_event(id_, label(run), service_.launcher().device(), result, files));
  if (last) {
    owner_->submission_ended();
    return;
  }
  paused_ = true;
  owner_->peer().when_caught_up([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->resume();
  });
  if (cancelled_) resume();
}

void Submission::resume() {
  if (paused_.exchange(false)) {
    service_.pool().post([self = shared_from_this()] { self->launch_next(); });
  }
}

void Submission::launch_next() {
  const std::int64_t run = ++run_;
  try {
    launch(run);
  } catch (...) {
    on_done(run, {.state = JobState::kFailed, .error = current_error()});
  }
}

}  // namespace launcher::ipc
