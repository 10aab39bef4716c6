#include "ipc/service/partial_buffers.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "launcher/text.hpp"

namespace launcher::ipc {

void mark_partial(const Work& work, const JobResult& result, std::int64_t job) {
  if (work.written_named.empty() || result.task_states.empty()) return;
  const std::set<BufferId> named(work.written_named.begin(), work.written_named.end());
  bool any_ran = false;
  bool all_done = true;
  for (std::size_t task = 0; task < result.task_states.size(); ++task) {
    if (std::ranges::none_of(work.prepared->graph.writes(static_cast<TaskId>(task)),
                             [&](BufferId id) { return named.contains(id); })) {
      continue;
    }
    const TaskState state = result.task_states[task];
    any_ran = any_ran || state == TaskState::kDone || state == TaskState::kFailed;
    all_done = all_done && state == TaskState::kDone;
  }
  if (!any_ran || all_done) return;
  for (const auto& [buffer, written] : work.buffers) {
    if (written) buffer->partial_since = job;
  }
}

void require_whole(const Work& work, bool accept) {
  for (const auto& [buffer, written] : work.buffers) {
    const std::int64_t job = buffer->partial_since;
    if (job == 0) continue;
    if (!accept) {
      throw Error(
          ErrorCode::kNotRun,
          fmt::format("the named buffer {} is half written, since job {} ended between its "
                      R"(writes; store it again, or take it as it is with "accept_partial" )"
                      "(--accept-partial)",
                      quote(buffer->label.name), job));
    }
    buffer->partial_since = 0;
  }
}

}  // namespace launcher::ipc
