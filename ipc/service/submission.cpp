#include "ipc/service/submission.hpp"

#include <fmt/core.h>

#include <cstring>
#include <unordered_map>
#include <utility>
#include <vector>

#include "ipc/service/output_folder.hpp"
#include "ipc/service/partial_buffers.hpp"
#include "ipc/service/session.hpp"
#include "launcher/explain.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

// Up to these sizes a job is reported by the thread that detects completion. That takes about as
// long as waking another thread would.
constexpr std::size_t kMaxQuickTasks = 64;
constexpr std::size_t kMaxQuickValues = 256;
constexpr std::size_t kMaxQuickCopyBytes = 65536;
/// Freeing a larger DAG would hold that thread up.
constexpr std::size_t kMaxQuickFreeTasks = 4096;
constexpr std::chrono::milliseconds kProgressPeriod{250};

bool is_quick_to_report(const JobResult& result, const Work& work) {
  const bool all_shared = work.destinations.size() == result.outputs.size();
  std::size_t values = 0;
  std::size_t size_bytes = 0;
  for (const NamedArray& output : result.outputs) {
    if (!all_shared) values += inline_size(output.array.type().shape);
    size_bytes += output.array.type().size_bytes();
  }
  return values <= kMaxQuickValues && size_bytes <= kMaxQuickCopyBytes;
}

void fail(JobResult& result, const Error& error) {
  result.state = JobState::kFailed;
  result.error = error;
}

}  // namespace

Submission::Submission(std::shared_ptr<Session> owner, RequestId id, Work work,
                       RunSettings settings)
    : owner_(std::move(owner)),
      service_(owner_->service()),
      id_(std::move(id)),
      graph_(work.prepared->label),
      settings_(std::move(settings)),
      timeout_(settings_.timeout.count() != 0 ? settings_.timeout : service_.limits().job_timeout),
      work_(std::move(work)) {}

void Submission::start(std::int64_t unmet) {
  if (unmet != 0 || cancelled_ || !work_.has_late_files) {
    launch(1, unmet);
  } else {
    service_.pool().post_long([self = shared_from_this()] { self->read_files_and_launch(); });
  }
}

void Submission::start_soon() {
  soon([self = shared_from_this()] { self->start(0); });
}

void Submission::read_files_and_launch() {
  try {
    read_late_files(work_, owner_->holdings());
  } catch (...) {
    skip(1, current_error());
    return;
  }
  launch(1);
}

void Submission::soon(const std::function<void()>& step) {
  if (!owner_->peer().defer(step)) service_.starters().post(step);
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

void Submission::launch(std::int64_t run, std::int64_t unmet) {
  std::optional<Error> error;
  try {
    if (!cancelled_) {
      require_runnable(unmet);
      submit(run);
      return;
    }
  } catch (...) {
    error = current_error();
  }
  if (settings_.task_events && graph_.tasks > kMaxQuickFreeTasks) {
    service_.pool().post([self = shared_from_this(), run, error] { self->skip(run, error); });
  } else {
    skip(run, error);
  }
}

void Submission::require_runnable(std::int64_t unmet) const {
  service_.require_device();
  if (unmet != 0) {
    throw Error(ErrorCode::kNotRun,
                fmt::format("it was to run after job {}, which did not end as done", unmet));
  }
  for (const auto& [buffer, written] : work_.buffers) {
    if (buffer->filled || buffer == work_.fills) continue;
    throw Error(ErrorCode::kNotRun, fmt::format("the named buffer {} never got its contents",
                                                quote(buffer->label.name)));
  }
  require_whole(work_, settings_.accept_partial);
}

void Submission::submit(std::int64_t run) {
  const bool last = run == settings_.repeat;
  RunOptions options = last ? std::move(work_.options) : work_.options;
  options.mode = settings_.mode;
  options.fusion = settings_.fusion;
  options.priority = settings_.priority;
  options.trace = last && !settings_.trace.empty();
  if (work_.after_event && run == 1) options.after_event = *work_.after_event;
  options.quick_handlers = !settings_.task_events || graph_.tasks <= kMaxQuickTasks;
  if (settings_.task_events) {
    options.on_tasks = [self = shared_from_this(), run](std::span<const TaskEvent> tasks) {
      self->on_tasks(run, tasks);
    };
  }
  options.on_done = [self = shared_from_this(), run](const JobResult& result) {
    self->on_done(run, result);
  };

  // A copy, since the run may end, and empty work_, before the call returns.
  const Program program = work_.prepared->program;
  const Job job = service_.launcher().submit(program, std::move(options));
  {
    const std::scoped_lock lock(mutex_);
    if (ended_ >= run) return;
    job_ = job;
    if (settings_.progress) watch_loops(run);
    if (timeout_.count() != 0) {
      timer_ = service_.clock().post_after(
          timeout_, [self = shared_from_this(), run] { self->on_timeout(run); });
    }
  }
  if (cancelled_) job.cancel();
}

void Submission::skip(std::int64_t run, const std::optional<Error>& error) {
  if (settings_.task_events) {
    std::vector<TaskEvent> tasks(graph_.tasks);
    for (std::size_t i = 0; i < tasks.size(); ++i) {
      const auto task = static_cast<TaskId>(i);
      tasks[i] = {task, work_.prepared->graph.task_name(task),
                  error ? TaskState::kSkipped : TaskState::kCancelled};
    }
    on_tasks(run, tasks);
  }
  report(run, {.state = error ? JobState::kFailed : JobState::kCancelled, .error = error});
}

void Submission::announce(std::int64_t run) {
  const std::scoped_lock lock(mutex_);
  if (announced_ >= run) return;
  announced_ = run;
  const auto format = [&](const RequestId& id) {
    return accepted_event(id, label(run), graph_, service_.launcher().device());
  };
  service_.tell_watchers(format);
  owner_->send_events(format(id_));
}

void Submission::on_tasks(std::int64_t run, std::span<const TaskEvent> tasks) {
  announce(run);
  std::unique_lock lock(mutex_, std::defer_lock);
  if (timeout_.count() != 0) {
    lock.lock();
    if (overdue_) return;
    task_sent_.resize(graph_.tasks);
    for (const TaskEvent& task : tasks) task_sent_[index_of(task.task)] = true;
  }
  send_tasks(run, tasks);
}

void Submission::send_tasks(std::int64_t run, std::span<const TaskEvent> tasks) {
  const auto format = [&](const RequestId& id) { return task_events(id, label(run).job, tasks); };
  service_.tell_watchers(format);
  owner_->send_events(format(id_));
}

void Submission::watch_loops(std::int64_t run) {
  ticker_ = service_.clock().post_after(kProgressPeriod, [self = shared_from_this(), run] {
    self->announce(run);
    const std::scoped_lock lock(self->mutex_);
    if (self->ended_ >= run || self->overdue_ || !self->job_) return;
    for (const LoopCount& loop : self->job_->running_loops()) {
      self->owner_->peer().send(progress_event(self->id_, self->label(run).job, loop));
    }
    self->watch_loops(run);
  });
}

void Submission::send_end(std::int64_t run, const JobResult& result, const JobNotes& notes) {
  const DeviceInfo& device = service_.launcher().device();
  service_.tell_watchers([&](const RequestId& id) {
    return job_event(id, label(run), device, result,
                     {.restarting = notes.restarting, .watched = true});
  });
  owner_->send_events(job_event(id_, label(run), device, result, notes));
}

void Submission::on_done(std::int64_t run, const JobResult& result) {
  {
    const std::scoped_lock lock(mutex_);
    ended_ = run;
    job_.reset();
    timer_.reset();
    ticker_.reset();
    task_sent_.clear();
  }
  const bool writes_files =
      run == settings_.repeat &&
      (!settings_.out.empty() || !settings_.trace.empty() || !work_.saves_to.empty());
  const bool quick =
      !writes_files && graph_.tasks <= kMaxQuickFreeTasks && is_quick_to_report(result, work_);
  if (quick && !owner_->pipelining()) {
    report(run, result);
    return;
  }
  const std::function<void()> step = [self = shared_from_this(), run, result] {
    self->report(run, result);
  };
  if (quick) {
    soon(step);  // Other clients' jobs end on this thread too.
  } else if (writes_files) {
    service_.pool().post_long(step);
  } else {
    service_.pool().post(step);
  }
}

void Submission::deliver(const JobResult& result, JobNotes& notes) const {
  std::unordered_map<std::string_view, const Array*> outputs;
  if (!work_.destinations.empty()) {
    for (const NamedArray& output : result.outputs) outputs.emplace(output.name, &output.array);
  }
  for (const auto& [name, destination] : work_.destinations) {
    const std::span<const std::byte> bytes = outputs.at(name)->bytes();
    if (!bytes.empty()) std::memcpy(destination.get(), bytes.data(), bytes.size());
    notes.shared.push_back(name);
  }
  if (run_ != settings_.repeat) return;
  if (!work_.saves_to.empty()) {
    save_npy(work_.saves_to, result.outputs.front().array, {settings_.umask});
    notes.files = {work_.saves_to};
  }
  if (!settings_.out.empty()) {
    notes.files = save_outputs(settings_.out, result.outputs, {settings_.umask});
  }
  if (settings_.trace.empty()) return;
  // It may go to a pipe that nobody drains.
  service_.scheduler().release_buffers(*this);
  const auto give_up = [this, deadline = std::chrono::steady_clock::now() + timeout_] {
    return cancelled_ || service_.device_lost() ||
           (timeout_.count() != 0 && std::chrono::steady_clock::now() > deadline);
  };
  save_text(settings_.trace, chrome_trace(result.timeline ? *result.timeline : Timeline{}),
            {settings_.umask, give_up});
}

void Submission::report(std::int64_t run, JobResult result) {
  announce(run);
  JobNotes notes;
  if (result.state != JobState::kDone) {
    mark_partial(work_, result, label(run).job);
    // Before the client hears of it, so that its next connection waits for a working process.
    const bool faulted = result.error && result.error->code() == ErrorCode::kDeviceLost;
    if (faulted || service_.launcher().status().device_lost) {
      service_.lose_device(faulted ? result.error->what() : "a kernel faulted");
    }
  }
  if (timed_out_) {
    fail(result, timeout_error(result.error ? result.error->what() : ""));
  } else if (result.state == JobState::kDone && run < settings_.repeat && cancelled_) {
    // Short runs can all outrun the cancel, yet the series must end, and say why.
    result.state = JobState::kCancelled;
  }
  try {
    if (result.state == JobState::kDone) deliver(result, notes);
  } catch (...) {
    fail(result, current_error(ErrorCode::kIoError));
  }
  notes.restarting = service_.device_lost();

  const bool last = run == settings_.repeat || result.state != JobState::kDone;
  if (last) {
    let_go(result.state);
    service_.scheduler().end(*this, result.state);
  } else {
    service_.scheduler().count_done();
  }
  if (!overdue_) send_end(run, result, notes);
  if (last) {
    service_.scheduler().leave(*this);
    owner_->submission_ended();
  } else {
    pause();
  }
}

void Submission::pause() {
  paused_ = true;
  if (cancelled_ || service_.scheduler().is_awaited(*this)) {
    resume();
    return;
  }
  owner_->peer().when_caught_up([weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->resume();
  });
}

void Submission::let_go(JobState state) {
  if (work_.fills) {
    work_.fills->filled = state == JobState::kDone;
    if (state != JobState::kDone) service_.store().remove(*work_.fills);
  }
  work_ = {};
}

void Submission::resume() {
  if (!paused_.exchange(false)) return;
  soon([self = shared_from_this()] {
    const std::int64_t run = ++self->run_;
    self->launch(run);
    self->announce(run);
  });
}

}  // namespace launcher::ipc
