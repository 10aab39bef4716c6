#pragma once

#include "job/job_impl.hpp"
#include "job/names.hpp"
#include "program/contents.hpp"

namespace launcher::job {

/// What one run is to do, checked.
struct Request {
  /// Null for a bare replay.
  std::shared_ptr<Job::Impl> job;
  ProgramPtr program;
  program::Ask ask;
  program::Bindings bindings;
  program::Inputs inputs;
  /// Recorded on the caller's stream, or null. The run gives it back to the pool.
  device::Event* after = nullptr;
  /// What it waits for before anything else.
  std::optional<SharedEvent> gate;
  bool read_outputs = true;
  bool trace = false;
  /// The caller is about to wait, so its thread may as well do the work.
  bool blocking = false;
  /// Such a caller, if there are no handlers and no `after`. It may also watch for the job's end,
  /// and end it.
  std::thread::id poller;
};

// Both throw kInvalidArgument.

/// Reads only `mode`, `fusion` and `bind`, and leaves no mark on the plan.
Request bare_request(ProgramPtr program, const RunOptions& options);
/// Takes the inputs and the event out of `options`. Its `job` and `after` are still to be set.
Request job_request(ProgramPtr program, RunOptions& options);

}  // namespace launcher::job
