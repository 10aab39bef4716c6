#pragma once

#include "job/reporter.hpp"
#include "job/window.hpp"
#include "program/instance.hpp"
#include "trace/tracer.hpp"

namespace launcher::job {

/// The timed part of one run: every step launched on its stream, and then known to be finished.
class Dispatch final : runtime::Flow::Body {
 public:
  struct Setup {
    std::shared_ptr<Job::Impl> job;
    const Form* form;
    const Instance* instance;
    const Instance::Armed* armed;
    /// The job's streams; at least as many as the plan has.
    Lender::Loan streams;
    /// What every stream waits for first, or null.
    device::Event* after;
    /// Time each step. The plan must have one stream.
    bool profile;
    /// Callers' streams may go on after the tasks. Not if their memory is still to be read.
    bool frees_callers;
    /// Null unless the run is traced.
    trace::Tracer* tracer;
    /// See Request.
    std::thread::id poller;
    /// It is one round of a body, whose tasks get no events.
    bool is_round = false;
  };

  Dispatch(Services& services, Setup setup);
  Dispatch(const Dispatch&) = delete;
  Dispatch& operator=(const Dispatch&) = delete;
  ~Dispatch();

  /// With `launch_here`, a plan of one chain is launched by the calling thread. It ends on the
  /// completion thread or the poller, with the streams idle, the task events delivered, and the
  /// state, error and elapsed time set in `result`.
  Async run(bool launch_here, JobResult& result);

  [[nodiscard]] bool has_faulted() const noexcept { return faulted_; }
  /// After a profiled run that is done.
  [[nodiscard]] std::vector<float> step_times_us() const;

 private:
  // One of the plan's streams. Only the worker that has its current chain touches it.
  struct alignas(64) Lane {
    Stream stream{nullptr};
    std::uint32_t index = 0;
    Window window;
    /// The event after the previous batch.
    device::Event* batch_end = nullptr;
    /// An event after all that is on the stream, or null if there is none yet.
    device::Event* tail = nullptr;
    /// Nothing has been enqueued since the stream was last known to be idle.
    bool idle = true;
    std::vector<device::Event*> borrowed;
  };

  void start_chain(std::uint32_t chain) override { launch_chain(chain); }
  void hand_over(std::uint32_t chain, std::function<void()> start) override;
  Detached launch_chain(std::uint32_t index);
  Async start_batch(Lane& lane, std::uint32_t position);
  void wait_for(Lane& lane, device::Event& event);
  /// Records the step as skipped or cancelled if it is not to run.
  bool should_run(std::uint32_t step);
  [[nodiscard]] bool needs_idle_stream(std::uint32_t step) const;
  void enqueue(Lane& lane, std::uint32_t step);
  Async run_on_idle_stream(Lane& lane, std::uint32_t step);
  /// These two start with the lane's stream idle, and leave it so.
  Async run_rounds(Lane& lane, std::uint32_t step);
  Async run_round(const Lane& lane, std::uint32_t control, std::size_t which);
  [[nodiscard]] bool is_checked(std::uint32_t step) const {
    return !setup_.is_round && !schedule_.is_checked.empty() && schedule_.is_checked[step];
  }
  /// Waits for such a step. If a task has raised the alarm by then, its dependents are skipped.
  Async await_verdict(Lane& lane, std::uint32_t step);
  void end_step(Lane& lane, std::uint32_t step);
  void fail(std::uint32_t step);

  device::Event& mark(Lane& lane);
  void report_when_done(Lane& lane, std::uint32_t position, Completion::Urgency urgency);
  void take_time(Lane& lane);
  void note_fault(const Error& error);
  [[nodiscard]] bool polls_here() const;
  /// Whether the event is done, if this thread is one that may ask.
  bool finds_done(device::Event& event) const;
  Async await_streams();
  [[nodiscard]] TaskContext context_of(const Lane& lane) const;
  [[nodiscard]] const graph::Task& task_of(std::uint32_t step) const;

  Services& services_;
  Setup setup_;
  Completion& completion_;
  const Schedule& schedule_;
  const plan::Plan& plan_;
  bool has_profiler_;
  std::shared_ptr<Reporter> reporter_;
  std::vector<Lane> lanes_;
  /// By step: the event that other streams wait for. It is set before their chains can start.
  std::vector<device::Event*> done_events_;
  std::vector<device::Event*> timed_events_;
  runtime::Countdown launched_;
  std::atomic<bool> any_failed_ = false;
  /// The streams can no longer be trusted to keep the order, so nothing more is launched.
  std::atomic<bool> faulted_ = false;
  std::optional<Error> fault_;  // Written by whoever first sets faulted_.
};

}  // namespace launcher::job
