// What a submission does when a run outlasts its timeout.
#include <fmt/core.h>

#include "ipc/service/session.hpp"
#include "ipc/service/submission.hpp"

namespace launcher::ipc {
namespace {

/// A cancelled run has nearly always ended by then, and its events then say how each task did.
constexpr std::chrono::seconds kOverdueAfter{2};

}  // namespace

Error Submission::timeout_error(std::string_view detail) const {
  return {ErrorCode::kTimeout, fmt::format("it outlasted its timeout of {} ms{}{}",
                                           timeout_.count(), detail.empty() ? "" : ": ", detail)};
}

void Submission::on_timeout(std::int64_t run) {
  {
    const std::scoped_lock lock(mutex_);
    if (ended_ >= run) return;
    timed_out_ = true;
    const auto self = shared_from_this();
    if (const auto grace = service_.limits().timeout_grace) {
      timer_ = service_.clock().post_after(*grace, [self, run] { self->on_stuck(run); });
    } else if (!work_.binds_shared) {  // The last event gives such memory back to the client.
      timer_ = service_.clock().post_after(kOverdueAfter, [self, run] {
        self->service_.pool().post([self, run] { self->on_overdue(run); });
      });
    }
  }
  cancel();
}

void Submission::on_overdue(std::int64_t run) {
  announce(run);
  const std::scoped_lock lock(mutex_);
  if (ended_ >= run) return;
  overdue_ = true;
  // No more is copied from or to shared memory.
  service_.scheduler().release_buffers(*this, work_.buffers.size());
  if (settings_.task_events) {
    task_sent_.resize(graph_.tasks);
    std::vector<TaskEvent> tasks;
    for (std::size_t i = 0; i < graph_.tasks; ++i) {
      const auto task = static_cast<TaskId>(i);
      if (task_sent_[i]) continue;
      tasks.push_back({task, work_.prepared->graph.task_name(task), TaskState::kCancelled});
    }
    send_tasks(run, tasks);
  }
  send_end(run,
           {.state = JobState::kFailed,
            .error = timeout_error("a task that is running cannot be stopped, and the job keeps "
                                   "its memory and named buffers until that has ended"),
            .elapsed = timeout_ + kOverdueAfter},
           {});
}

void Submission::on_stuck(std::int64_t run) {
  {
    const std::scoped_lock lock(mutex_);
    if (ended_ >= run) return;
  }
  service_.lose_device(fmt::format(
      "the device was given up, since a kernel of job {} would not end", label(run).job));
}

}  // namespace launcher::ipc
