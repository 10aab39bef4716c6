#pragma once

// A job that stops between its writes leaves its named buffers in a state that nobody asked for.

#include <cstdint>

#include "ipc/service/work.hpp"

namespace launcher::ipc {

/// Marks every named buffer that `job` writes, if only some of the tasks that write them ran.
void mark_partial(const Work& work, const JobResult& result, std::int64_t job);

/// Throws kNotRun if one of the work's buffers is marked, unless `accept` is set, which clears
/// that.
void require_whole(const Work& work, bool accept);

}  // namespace launcher::ipc
