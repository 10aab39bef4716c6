#include "exec/run.hpp"

#include "exec/launch.hpp"
#include "graph/alarm.hpp"

namespace launcher::exec {
namespace {

// For the completion thread to poll, and nothing else: done once it opens or the job is cancelled.
class Gate final : public device::Event {
 public:
  Gate(std::function<bool()> is_open, const JobRun& job)
      : is_open_(std::move(is_open)), job_(job) {}

  bool done() override { return job_.is_cancelled() || is_open_(); }
  void record(Stream /*stream*/) override { misuse(); }
  void await_on(Stream /*stream*/) override { misuse(); }
  double microseconds_since(Event& /*earlier*/) override { misuse(); }

 private:
  [[noreturn]] static void misuse() { throw Error(ErrorCode::kInternal, "a gate is only polled"); }

  std::function<bool()> is_open_;
  const JobRun& job_;
};

}  // namespace

Run::Run(Services& services, InstancePool& instances, Request request)
    : services_(services),
      instances_(instances),
      request_(std::move(request)),
      completion_(request_.job->completion()),
      compiled_(request_.program->compiled.get()) {
  const Hooks* hooks = compiled_->structure().hooks.get();
  if (hooks != nullptr && hooks->lends_thread && hooks->lends_thread()) request_.blocking = true;
}

Async Run::carry_out(JobResult& result) {
  result.warnings = services_.device.info().warnings;
  bool threw = false;
  try {
    if (request_.gate) co_await pass_gate();
    if (may_fuse(request_.mode, request_.fusion)) co_await choose_form(result);
    co_await get_ready(result);
    if (armed_ != nullptr) co_await launch(result);
    if (!tasks_reported_) result.state = JobState::kCancelled;
    if (result.state == JobState::kDone && request_.read_outputs) {
      co_await read_outputs(services_, *request_.program, *instance_, first_stream(),
                            result.outputs);
    }
  } catch (...) {
    const Error error = current_error();
    result.error.emplace(error.code(), error.what());
    result.state = JobState::kFailed;
    result.outputs.clear();
    threw = true;
    const Hooks* hooks = compiled_->structure().hooks.get();
    if (hooks != nullptr && hooks->on_abort) hooks->on_abort(error);
  }
  if (plain_ && result.error) plain_->compiled->fused_form().report_failure();
  if (threw && !streams_.empty()) {  // Contents or outputs may still be on their way.
    co_await services_.workers.yield_to(Pool::kChores);
    services_.recover(streams_.front());
  }
  if (request_.poller != std::this_thread::get_id() &&
      (!completion_.is_this_thread() || on_caller_)) {
    Completion::Until there = completion_.until(nullptr);
    co_await there;
  }
  if (!tasks_reported_ && request_.job->wants_task_events()) {
    request_.job->deliver(events_for_all(compiled_->structure(),
                                         threw ? TaskState::kSkipped : TaskState::kCancelled));
  }
  request_.job->forget_tails();
  if (request_.after != nullptr) services_.events.give_back({&request_.after, 1});
  release();
}

// Polled on the host: a stream that waited for another process could be held for good.
Async Run::pass_gate() {
  Gate gate([this] { return request_.gate->get()->done(); }, *request_.job);
  if (!gate.done()) co_await wait_as_worker(gate);
}

Async Run::wait_as_worker(device::Event& event) {
  Completion::Until until = completion_.until(&event);
  request_.blocking = false;
  on_caller_ = false;
  co_await until;
  co_await services_.workers.become_worker();
}

Async Run::choose_form(JobResult& result) {
  FusedForm& form = compiled_->fused_form();
  if (request_.fusion == Fusion::kOn) {
    if (!form.is_built()) co_await await_fused_form();
    result.fused = form.twin() != nullptr;
  } else {
    FusedForm::build_if_repeated(request_.program->compiled, services_);
    const FusedForm::Choice choice = form.choose(*compiled_, request_.known_bindings);
    result.fused = choice.fused;
    form_settled_ = choice.settled;
    if (choice.switched) {
      co_await leave_caller();
      instances_.retire(choice.fused ? request_.program->compiled : form.twin());
      instances_.free_surplus();
    }
  }
  if (std::string failure = form.failure(); !failure.empty()) {
    result.warnings.push_back(std::move(failure));
  }
  if (!result.fused) co_return;
  plain_ = request_.program;
  request_.program = plain_->fused();
  compiled_ = request_.program->compiled.get();
  request_.known_bindings = compiled_->admit(request_.bindings);
}

// The job does not build it itself, so that a cancel need not wait for the compiler.
Async Run::await_fused_form() {
  FusedForm& form = compiled_->fused_form();
  if (request_.blocking) {
    form.build(*compiled_, services_);
    co_return;
  }
  if (form.is_first_to_wait()) {
    services_.workers.post(Pool::kChores,
                           [&services = services_, plain = request_.program->compiled] {
                             plain->fused_form().build(*plain, services);
                           });
  }
  Gate gate([&form] { return form.is_built(); }, *request_.job);
  co_await wait_as_worker(gate);
}

// Leaves armed_ null if the job is cancelled first.
Async Run::get_ready(JobResult& result) {
  do {
    release();
    approach_ = compiled_->choose(request_.mode, request_.known_bindings, request_.blocking);
    if (!approach_.schedule) {
      co_await leave_caller();
      approach_ = compiled_->choose(request_.mode, request_.known_bindings, true);
    }
    if (request_.trace) approach_.profile = false;
    result.mode = mode_of(approach_.schedule->variant);
    result.settled = approach_.settled && form_settled_;
    if (!approach_.note.empty()) result.warnings.push_back(approach_.note);

    Lender::Request streams = request_.job->lender().take(approach_.schedule->plan.streams.rows(),
                                                          &request_.job->cancelled());
    streams_ = co_await streams;
    if (request_.job->is_cancelled()) co_return;
    completion_.throw_if_abandoned();
    co_await get_instance();
    instance_->bind(*compiled_, request_.bindings);
    armed_ = instance_->find_armed(*approach_.schedule, request_.bindings, request_.trace);
    if (armed_ == nullptr || !is_nearly_set(*request_.program, *instance_, request_.inputs)) {
      co_await leave_caller();
    }
  } while (armed_ == nullptr && !try_to_arm(result));
  co_await set_contents(services_, *request_.program, *instance_, request_.inputs, first_stream());
}

Async Run::get_instance() {
  instance_ = instances_.take(request_.program);
  if (!instance_) {
    co_await leave_caller();
    co_await instances_.make(request_.program, instance_);
  }
  if (instance_->last_replay && !instance_->last_replay->done())
    co_await wait_as_worker(*instance_->last_replay);
}

bool Run::try_to_arm(JobResult& result) {
  const bool replays = result.mode == Mode::kReplay;
  try {
    const TaskContext context{.stream = first_stream(),
                              .stream_index = static_cast<int>(streams_.front()),
                              .worker = services_.workers.current()};
    armed_ =
        &instance_->arm(*compiled_, approach_.schedule, services_.workers, context, request_.trace);
    if (replays) ++services_.replays_recorded;
    return true;
  } catch (const Error& error) {
    if (!replays || error.code() == ErrorCode::kDeviceLost) throw;
    result.warnings.push_back(std::string("not replayed: ") + error.what());
  }
  compiled_->report_failed_recording(result.warnings.back());
  request_.mode = Mode::kThreads;
  return false;
}

Async Run::launch(JobResult& result) {
  std::optional<Tracer> tracer;
  if (request_.trace) {
    tracer.emplace(services_, *request_.program, *armed_);
    co_await leave_caller();
    co_await tracer->start(streams_.front());
  }
  // Time spent behind the caller's own work says nothing about the variant on trial.
  std::shared_ptr<Clock::time_point> ready;
  if (approach_.is_trial && request_.after != nullptr) {
    ready = std::make_shared<Clock::time_point>();
    completion_.watch(request_.after, Completion::Urgency::kUrgent,
                      [ready](const auto& /*fault*/) { *ready = Clock::now(); });
  }
  const bool brief = approach_.schedule->is_brief && services_.device.info().warnings.empty();
  const bool launch_here =
      brief || (!Completion::is_any_thread() && (request_.blocking || !on_caller_));
  const bool frees_callers = !request_.read_outputs || !has_external_output(compiled_->structure());
  Launch::Setup setup{request_.job,
                      compiled_,
                      instance_.get(),
                      armed_,
                      streams_,
                      request_.after,
                      approach_.profile,
                      frees_callers,
                      tracer ? &*tracer : nullptr,
                      request_.poller};
  Launch launch(services_, std::move(setup));
  co_await launch.run(launch_here, result);
  tasks_reported_ = true;
  on_caller_ = false;
  check_alarm(result);
  if (tracer && !launch.has_faulted()) {
    co_await services_.workers.yield_to(Pool::kChores);
    try {
      result.timeline = tracer->timeline(result);
    } catch (const Error& error) {
      result.warnings.push_back(std::string("not traced: ") + error.what());
    }
  }
  if (result.state != JobState::kDone || tracer) co_return;

  Microseconds elapsed = result.elapsed;
  if (ready) elapsed = std::min<Microseconds>(elapsed, Clock::now() - *ready);
  std::vector<float> task_times_us;
  if (approach_.profile) {
    co_await services_.workers.become_worker();
    task_times_us = launch.step_times_us();
  }
  compiled_->report(approach_, elapsed.count(), task_times_us);
}

void Run::check_alarm(JobResult& result) {
  if (services_.is_abandoned()) return;
  const std::uintptr_t mark = instance_->take_alarm_mark();
  if (mark == 0) return;
  const graph::Structure& structure = (plain_ ? plain_ : request_.program)->compiled->structure();
  result.state = JobState::kFailed;
  if (!result.error) result.error = graph::alarm_error(compiled_->structure(), mark);
  result.task_states.assign(structure.tasks.size(), TaskState::kFailed);
}

Workers::Hop Run::leave_caller() {
  const bool stay = request_.blocking || !std::exchange(on_caller_, false);
  return {&services_.workers, Pool::kLaunch, stay};
}

void Run::release() {
  armed_ = nullptr;
  if (instance_) {
    instances_.give_back(request_.program, std::move(instance_), services_.is_abandoned());
  }
  if (!streams_.empty()) request_.job->lender().give_back(std::exchange(streams_, {}));
}

Stream Run::first_stream() const { return services_.streams.at(streams_.front()).view(); }

}  // namespace launcher::exec
