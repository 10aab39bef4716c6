#pragma once

#include "exec/contents.hpp"
#include "exec/instance_pool.hpp"
#include "exec/job_run.hpp"

namespace launcher::exec {

/// An accepted job, checked.
struct Request {
  std::shared_ptr<JobRun> job;
  std::shared_ptr<const Loaded> program;
  Mode mode = Mode::kAuto;
  Fusion fusion = Fusion::kAuto;
  Bindings bindings;
  bool known_bindings = true;
  Inputs inputs;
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

/// One job from acceptance to its result: streams, memory, recordings, contents, launch, outputs.
/// It starts on the caller's thread and, unless that is blocking, leaves it before anything slow.
class Run {
 public:
  Run(Services& services, InstancePool& instances, Request request);

  /// Never throws. It ends on the completion thread or the poller, with the task events delivered
  /// and all that was borrowed given back.
  Async carry_out(JobResult& result);

 private:
  Async pass_gate();
  /// Leaves the caller for good, and goes on on a worker once the event is done.
  Async wait_as_worker(device::Event& event);
  Async choose_form(JobResult& result);
  Async await_fused_form();
  Async get_ready(JobResult& result);
  Async get_instance();
  bool try_to_arm(JobResult& result);
  Async launch(JobResult& result);
  void check_alarm(JobResult& result);
  Workers::Hop leave_caller();
  void release();
  [[nodiscard]] Stream first_stream() const;

  Services& services_;
  InstancePool& instances_;
  Request request_;
  Completion& completion_;
  Compiled* compiled_;                   // The program's. Both change if the run is fused.
  std::shared_ptr<const Loaded> plain_;  // Set if the run is fused.
  bool form_settled_ = true;
  bool on_caller_ = true;
  bool tasks_reported_ = false;
  Approach approach_;
  Lender::Loan streams_;
  std::unique_ptr<Instance> instance_;
  const Instance::Armed* armed_ = nullptr;
};

}  // namespace launcher::exec
