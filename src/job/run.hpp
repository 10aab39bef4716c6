#pragma once

#include "job/request.hpp"
#include "program/instance_pool.hpp"
#include "program/lookahead.hpp"
#include "trace/stamp_costs.hpp"

namespace launcher::job {

/// What all of an executor's runs draw on.
struct Facilities {
  Services& services;
  program::InstancePool& instances;
  program::Lookahead& lookahead;
  trace::Calibration& calibration;
};

/// One run of a program: the choice of a way, streams, memory, recordings, contents, launch and
/// outputs. It is carried out as a job, or, if all but the launch is done already, on a stream of
/// the caller's.
class Run {
 public:
  Run(const Facilities& facilities, Request request);
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;
  ~Run() { release(); }

  /// Starts on the caller's thread and, unless that is blocking, leaves it before anything slow.
  /// Never throws. It ends on the completion thread or the poller, with the task events delivered
  /// and all that was borrowed given back.
  Async carry_out(JobResult& result);
  /// See Launcher::try_replay().
  bool try_on(Stream stream);

 private:
  /// Leaves the caller for good, unless it is open, and goes on on a worker once it is or the job
  /// is cancelled.
  Async wait_until(std::function<bool()> is_open);
  /// The same for an event, and even if the job is cancelled.
  Async wait_as_worker(device::Event& event);
  Async choose(JobResult& result);
  Async await_every_pass();
  Async await_recall();
  Async get_ready(JobResult& result);
  Async get_instance();
  /// Whether the instance has been armed for this run before.
  bool find_armed();
  bool try_to_arm(JobResult& result);
  Async launch(JobResult& result);
  void check_alarm(JobResult& result);
  Workers::Hop leave_caller();
  void release();
  /// Whether it leaves its form to `auto`.
  [[nodiscard]] bool is_form_open() const noexcept {
    return request_.ask.mode == Mode::kAuto && request_.ask.fusion == Fusion::kAuto;
  }
  [[nodiscard]] Form& form() const noexcept { return *approach_.form; }
  [[nodiscard]] Completion& completion() const noexcept { return request_.job->completion(); }
  [[nodiscard]] Stream first_stream() const;

  Services& services_;
  program::InstancePool& instances_;
  program::Lookahead& lookahead_;
  trace::Calibration& calibration_;
  Request request_;
  program::CachedPlan& plan_;
  bool on_caller_ = true;
  bool tasks_reported_ = false;
  program::Approach approach_;
  std::shared_ptr<const Schedule> schedule_;
  Lender::Loan streams_;
  std::unique_ptr<Instance> instance_;
  const Instance::Armed* armed_ = nullptr;
};

}  // namespace launcher::job
