#include "job/run.hpp"

#include <algorithm>
#include <thread>

#include "graph/alarm.hpp"
#include "job/dispatch.hpp"

namespace launcher::job {
namespace {

// For the completion thread to poll, and nothing else: done once it opens or the job is cancelled.
class Gate final : public device::Event {
 public:
  Gate(std::function<bool()> is_open, const Job::Impl& job)
      : is_open_(std::move(is_open)), job_(job) {}

  bool done() override { return job_.is_cancelled() || is_open_(); }
  void record(Stream /*stream*/) override { misuse(); }
  void await_on(Stream /*stream*/) override { misuse(); }
  double microseconds_since(Event& /*earlier*/) override { misuse(); }

 private:
  [[noreturn]] static void misuse() { throw Error(ErrorCode::kInternal, "a gate is only polled"); }

  std::function<bool()> is_open_;
  const Job::Impl& job_;
};

}  // namespace

Run::Run(const Facilities& facilities, Request request)
    : services_(facilities.services),
      instances_(facilities.instances),
      lookahead_(facilities.lookahead),
      calibration_(facilities.calibration),
      request_(std::move(request)),
      plan_(*request_.program->plan) {}

bool Run::try_on(Stream stream) {
  approach_ = plan_.choose(request_.ask);
  if (!approach_.choice.settled) return false;
  // No job may follow the one that settled it.
  if (approach_.choice.has_news) lookahead_.follow(request_.program->plan, request_.ask, approach_);
  if (form().has_declared_buffers() || form().has_alarm()) return false;
  schedule_ = form().schedule(approach_.choice.variant, false);
  if (!schedule_ || schedule_->members.rows() != 1 || !schedule_->is_replayed(0)) return false;
  instance_ = instances_.take(request_.program, form());
  if (!instance_ || !find_armed()) return false;
  instance_->replay_on(*armed_, stream);
  return true;
}

Async Run::carry_out(JobResult& result) {
  const Hooks* hooks = plan_.structure().hooks.get();
  if (hooks != nullptr && hooks->lends_thread && hooks->lends_thread()) request_.blocking = true;
  result.warnings = services_.device.info().warnings;
  bool threw = false;
  try {
    // Polled on the host: a stream that waited for another process could be held for good.
    if (request_.gate) co_await wait_until([this] { return request_.gate->get()->done(); });
    co_await choose(result);
    co_await get_ready(result);
    if (armed_ != nullptr) co_await launch(result);
    if (!tasks_reported_) result.state = JobState::kCancelled;
    if (result.state == JobState::kDone && request_.read_outputs) {
      co_await read_outputs(services_, form(), *instance_, first_stream(), result.outputs);
    }
  } catch (...) {
    const Error error = current_error();
    result.error.emplace(error.code(), error.what());
    result.state = JobState::kFailed;
    result.outputs.clear();
    threw = true;
    if (hooks != nullptr && hooks->on_abort) hooks->on_abort(error);
  }
  if (result.error && is_form_open() && approach_.is_rewritten() && approach_.is_timed()) {
    plan_.with_tuner(std::mem_fn(&tune::Tuner::give_up_forms));
  }
  if (threw && !streams_.empty()) {  // Contents or outputs may still be on their way.
    co_await services_.workers.yield_to(Pool::kChores);
    services_.recover(streams_.front());
  }
  if (request_.poller != std::this_thread::get_id() &&
      (!completion().is_this_thread() || on_caller_)) {
    Completion::Until there = completion().until(nullptr);
    co_await there;
  }
  if (!tasks_reported_ && request_.job->wants_task_events()) {
    request_.job->deliver(
        events_for_all(plan_.structure(), threw ? TaskState::kSkipped : TaskState::kCancelled));
  }
  request_.job->forget_tails();
  if (request_.after != nullptr) services_.events.give_back({&request_.after, 1});
  release();
}

Async Run::wait_until(std::function<bool()> is_open) {
  Gate gate(std::move(is_open), *request_.job);
  if (!gate.done()) co_await wait_as_worker(gate);
}

Async Run::wait_as_worker(device::Event& event) {
  Completion::Until until = completion().until(&event);
  request_.blocking = false;
  on_caller_ = false;
  co_await until;
  co_await services_.workers.become_worker();
}

Async Run::choose(JobResult& result) {
  const program::Ask& ask = request_.ask;
  if (ask.fusion == Fusion::kOn && !plan_.has_every_pass()) co_await await_every_pass();
  approach_ = plan_.choose(ask);
  if (ask.mode == Mode::kAuto && lookahead_.follow(request_.program->plan, ask, approach_)) {
    co_await await_recall();
    approach_ = plan_.choose(ask);
  }
  if (request_.trace) approach_.profile = false;
  result.fused = approach_.is_rewritten();
  if (!approach_.failure.empty()) result.warnings.emplace_back(approach_.failure);
  if (ask.mode == Mode::kReplay) {
    std::string note = form().replay_note();
    if (!note.empty()) result.warnings.push_back(std::move(note));
  }
  if (!is_form_open()) co_return;
  if (const Form* left = plan_.switch_to(form())) {
    co_await leave_caller();
    instances_.retire(*left);
    instances_.free_surplus();
  }
}

Async Run::await_every_pass() {
  if (request_.blocking) {
    lookahead_.build_here(plan_);
    co_return;
  }
  // The job does not build it itself, so that a cancel need not wait for the compiler.
  lookahead_.build_urgently(request_.program->plan);
  co_await wait_until([this] { return plan_.has_every_pass(); });
}

Async Run::await_recall() {
  const std::function<bool()> is_over = [this, since = Clock::now()] {
    return !program::Lookahead::is_recalling(plan_, since);
  };
  // A caller that lends its thread wants the recording made there.
  while (request_.blocking && !is_over())
    std::this_thread::sleep_for(std::chrono::microseconds(20));
  co_await wait_until(is_over);
}

// Leaves armed_ null if the job is cancelled first.
Async Run::get_ready(JobResult& result) {
  do {
    release();
    schedule_ = form().schedule(approach_.choice.variant, request_.blocking, request_.trace);
    if (!schedule_) {
      co_await leave_caller();
      schedule_ = form().schedule(approach_.choice.variant, true, request_.trace);
    }
    if (schedule_->variant != approach_.choice.variant) approach_.fall_back_to(schedule_->variant);
    result.mode = mode_of(schedule_->variant);
    result.settled = request_.ask.mode == Mode::kAuto && approach_.choice.settled;

    Lender::Request streams =
        request_.job->lender().take(schedule_->stream_count, &request_.job->cancelled());
    streams_ = co_await streams;
    if (request_.job->is_cancelled()) co_return;
    completion().throw_if_abandoned();
    co_await get_instance();
    instance_->bind(form(), request_.bindings);
    if (!find_armed() || !is_nearly_set(*request_.program, form(), *instance_, request_.inputs)) {
      co_await leave_caller();
    }
  } while (armed_ == nullptr && !try_to_arm(result));
  co_await set_contents(services_, *request_.program, form(), *instance_, request_.inputs,
                        first_stream());
}

Async Run::get_instance() {
  instance_ = instances_.take(request_.program, form());
  if (!instance_) {
    co_await leave_caller();
    co_await instances_.make(request_.program, form(), request_.bindings, instance_);
  }
  if (instance_->last_replay && !instance_->last_replay->done())
    co_await wait_as_worker(*instance_->last_replay);
}

bool Run::find_armed() {
  armed_ = instance_->find_armed(*schedule_, request_.bindings, request_.trace);
  return armed_ != nullptr;
}

bool Run::try_to_arm(JobResult& result) {
  const bool replays = result.mode == Mode::kReplay;
  try {
    const TaskContext context{.stream = first_stream(),
                              .stream_index = static_cast<int>(streams_.front()),
                              .worker = services_.workers.current()};
    armed_ = &instance_->arm(form(), schedule_, services_.workers, context, request_.trace);
    if (replays) ++services_.replays_recorded;
    return true;
  } catch (const Error& error) {
    if (!replays || error.code() == ErrorCode::kDeviceLost) throw;
    result.warnings.push_back(std::string("not replayed: ") + error.what());
  }
  plan_.report_failed_recording(approach_, result.warnings.back());
  approach_.fall_back_to(plan::Variant::kThreads);
  return false;
}

Async Run::launch(JobResult& result) {
  std::optional<trace::Tracer> tracer;
  if (request_.trace) {
    tracer.emplace(services_, request_.program->name, form(), *armed_);
    co_await leave_caller();
    co_await tracer->start(calibration_, streams_.front());
  }
  // Time spent behind the caller's own work says nothing about the variant on trial. It is counted
  // up to the last poll that found that work open, since the next may come late.
  std::shared_ptr<Clock::time_point> ready;
  if (approach_.is_timed() && request_.after != nullptr) {
    ready = std::make_shared<Clock::time_point>(Clock::now());
    const auto is_over = [ready, after = request_.after, job = request_.job] {
      const Clock::time_point now = Clock::now();
      const bool is_done = after->done();
      if (!is_done) *ready = now;
      return is_done;
    };
    const auto gate = std::make_shared<Gate>(is_over, *request_.job);
    completion().watch(gate.get(), Completion::Urgency::kUrgent, [gate](const auto& /*fault*/) {});
  }
  const bool brief = schedule_->is_brief && services_.device.info().warnings.empty();
  const bool launch_here =
      brief || (!Completion::is_any_thread() && (request_.blocking || !on_caller_));
  const bool frees_callers =
      !request_.read_outputs || !program::has_external_output(plan_.structure());
  Dispatch::Setup setup{request_.job,
                        &form(),
                        instance_.get(),
                        armed_,
                        streams_,
                        request_.after,
                        approach_.profile,
                        frees_callers,
                        tracer ? &*tracer : nullptr,
                        request_.poller};
  Dispatch dispatch(services_, std::move(setup));
  const Loops loops(form(), *instance_);
  const bool has_loops = !form().structure().controls.empty();
  if (has_loops) {
    instance_->reset_loops();
    request_.job->set_loops(&loops);
  }
  co_await dispatch.run(launch_here, result);
  if (has_loops) {
    request_.job->set_loops(nullptr);
    result.loops = loops.counts(false);
  }
  tasks_reported_ = true;
  on_caller_ = false;
  check_alarm(result);
  if (tracer && !dispatch.has_faulted()) {
    co_await services_.workers.yield_to(Pool::kChores);
    try {
      result.timeline = tracer->timeline(result);
    } catch (const Error& error) {
      result.warnings.push_back(std::string("not traced: ") + error.what());
    }
  }
  if (result.state == JobState::kCancelled && !tracer)
    plan_.report_unfinished(approach_, runtime::Microseconds(result.elapsed).count());
  if (result.state != JobState::kDone || tracer) co_return;

  runtime::Microseconds elapsed = result.elapsed;
  if (ready) elapsed = std::min<runtime::Microseconds>(elapsed, Clock::now() - *ready);
  std::vector<float> task_times_us;
  if (approach_.profile) {
    co_await services_.workers.become_worker();
    task_times_us = dispatch.step_times_us();
  }
  plan_.report(approach_, elapsed.count(), task_times_us);
}

void Run::check_alarm(JobResult& result) {
  if (services_.is_abandoned()) return;
  const std::uintptr_t mark = instance_->take_alarm_mark();
  if (mark == 0) return;
  result.state = JobState::kFailed;
  if (!result.error) result.error = graph::alarm_error(form().structure(), mark);
  // Any task that ran may have used what the failed one left.
  result.task_states.resize(plan_.structure().tasks.size(), TaskState::kDone);
  std::ranges::replace(result.task_states, TaskState::kDone, TaskState::kFailed);
}

Workers::Hop Run::leave_caller() {
  const bool stay = request_.blocking || !std::exchange(on_caller_, false);
  return {&services_.workers, Pool::kLaunch, stay};
}

void Run::release() {
  armed_ = nullptr;
  if (instance_) {
    instances_.give_back(request_.program, form(), std::move(instance_), services_.is_abandoned());
  }
  if (!streams_.empty()) request_.job->lender().give_back(std::exchange(streams_, {}));
}

Stream Run::first_stream() const { return services_.streams.at(streams_.front()).view(); }

}  // namespace launcher::job
