#include "job/dispatch.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "sync/spin.hpp"

namespace launcher::job {
namespace {

using graph::TaskKind;
using Urgency = Completion::Urgency;

// A sleeping thread takes about as long to wake as this many steps take to launch.
constexpr std::size_t kStepsToWake = 20;

// A profiler's range around the launching of one step.
class Range {
 public:
  Range(device::Device& device, const std::string& name) : device_(device) {
    device.push_range(name);
  }
  Range(const Range&) = delete;
  Range& operator=(const Range&) = delete;
  ~Range() { device_.pop_range(); }

 private:
  device::Device& device_;
};

}  // namespace

Dispatch::Dispatch(Services& services, Setup setup)
    : services_(services),
      setup_(std::move(setup)),
      completion_(setup_.job->completion()),
      schedule_(*setup_.armed->schedule),
      plan_(schedule_.plan),
      has_profiler_(services.device.profiler_attached()),
      reporter_(std::make_shared<Reporter>(setup_.job, *setup_.form, *setup_.instance, schedule_,
                                           setup_.streams,
                                           !setup_.is_round && setup_.job->wants_task_events())),
      lanes_(plan_.streams.rows()),
      done_events_(plan_.waits.entries() == 0 ? 0 : plan_.stream_of.size()),
      launched_(plan_.chains.size()) {
  for (std::uint32_t i = 0; i < lanes_.size(); ++i) {
    lanes_[i].stream = services.streams.at(setup_.streams[i]).view();
    lanes_[i].index = i;
    lanes_[i].window = Window(setup_.form->is_known_short());
  }
}

Dispatch::~Dispatch() {
  if (setup_.frees_callers) setup_.job->forget_tails();
  for (const Lane& lane : lanes_) services_.events.give_back(lane.borrowed);
  services_.timed_events.give_back(timed_events_);
}

Async Dispatch::run(bool launch_here, JobResult& result) {
  runtime::Flow* flow = setup_.armed->flow.get();
  const auto start = Clock::now();
  if (setup_.tracer != nullptr && !setup_.is_round) setup_.tracer->set_origin(start);
  if (flow != nullptr) {
    flow->start(*this);
  } else if (launch_here &&
             (services_.workers.current() >= 0 || !setup_.job->wants_task_events())) {
    launch_chain(0);
  } else {
    hand_over(0, [this] { launch_chain(0); });
  }
  co_await launched_;

  if (!faulted_ && setup_.frees_callers) {
    std::vector<device::Event*> tails(lanes_.size());
    std::ranges::transform(lanes_, tails.begin(), &Lane::tail);
    setup_.job->set_launched(std::move(tails));
  }
  co_await await_streams();
  result.elapsed = Clock::now() - start;
  reporter_->close(fault_, result);
}

void Dispatch::hand_over(std::uint32_t chain, std::function<void()> start) {
  // A waiting thread could launch any chain, but beside the workers it would exceed their number.
  constexpr std::uint32_t kFewSteps = 4;
  if (!setup_.is_round && (plan_.chains.size() == 1 || plan_.chains[chain].end <= kFewSteps)) {
    setup_.job->offer(std::move(start));
  } else {
    services_.workers.post(Pool::kLaunch, std::move(start));
  }
}

// Beside other jobs, it is better that one thread polls for all.
bool Dispatch::polls_here() const {
  return setup_.poller == std::this_thread::get_id() && !setup_.armed->flow &&
         services_.open_jobs == 1;
}

bool Dispatch::finds_done(device::Event& event) const {
  if (completion_.is_this_thread()) return event.done();
  bool done = false;
  spin_until(runtime::kSpinTime, [&] { return !polls_here() || (done = event.done()); });
  return done;
}

Async Dispatch::await_streams() {
  std::vector<std::uint32_t> finished;
  for (const Lane& lane : lanes_) {
    try {
      if (lane.tail == nullptr) continue;
      if (!finds_done(*lane.tail)) {
        Completion::Until until = completion_.until(lane.tail);
        co_await until;
      }
      finished.push_back(lane.index);
    } catch (...) {
      note_fault(current_error());
    }
  }
  if (!faulted_) co_return;

  // Events may be missing now, so only the streams themselves can say that they are idle.
  co_await services_.workers.yield_to(Pool::kChores);
  for (const Lane& lane : lanes_) services_.recover(setup_.streams[lane.index]);
  Completion::Until back = completion_.until(nullptr);
  co_await back;
  for (const std::uint32_t lane : finished) {
    reporter_->reach(lane, static_cast<std::uint32_t>(plan_.streams[lane].size()));
  }
}

Detached Dispatch::launch_chain(std::uint32_t index) {
  const plan::Chain chain = plan_.chains[index];
  Lane& lane = lanes_[chain.stream];
  const auto steps = plan_.streams[chain.stream];
  try {
    if (chain.begin == 0 && setup_.after != nullptr) wait_for(lane, *setup_.after);
    if (setup_.profile) take_time(lane);
    for (std::uint32_t position = chain.begin; position < chain.end && !faulted_; ++position) {
      const std::uint32_t step = steps[position];
      if (position + kStepsToWake == steps.size() && !polls_here()) completion_.expect();
      if (lane.window.is_full()) co_await start_batch(lane, position);
      for (const std::uint32_t parent : plan_.waits[step]) wait_for(lane, *done_events_[parent]);
      if (should_run(step)) {
        if (needs_idle_stream(step)) {
          co_await run_on_idle_stream(lane, step);
        } else {
          enqueue(lane, step);
        }
        if (is_checked(step)) co_await await_verdict(lane, step);
      }
      end_step(lane, step);
    }
    if (faulted_) {
      lane.tail = nullptr;
    } else if (chain.end == steps.size()) {
      mark(lane);
      if (lanes_.size() > 1) report_when_done(lane, chain.end, Urgency::kLazy);
    }
  } catch (...) {
    lane.tail = nullptr;
    note_fault(current_error());
  }
  if (setup_.armed->flow) setup_.armed->flow->finish(index);
  launched_.arrive();
}

Async Dispatch::start_batch(Lane& lane, std::uint32_t position) {
  device::Event* earlier = std::exchange(lane.batch_end, &mark(lane));
  report_when_done(lane, position, Urgency::kLazy);
  if (lane.window.is_overlong()) earlier = lane.batch_end;
  if (earlier != nullptr && !earlier->done()) {
    Completion::Until until = completion_.until(earlier);
    co_await until;
    co_await services_.workers.become_worker();
  } else if (services_.open_jobs > 1 && services_.workers.current() >= 0) {
    co_await services_.workers.yield_to(Pool::kLaunch);  // A short job may be waiting for a worker.
  }
  lane.window.next_batch();
}

void Dispatch::wait_for(Lane& lane, device::Event& event) {
  lane.tail = nullptr;
  lane.idle = false;
  event.await_on(lane.stream);
}

bool Dispatch::should_run(std::uint32_t step) {
  StepRecord& record = reporter_->record(step);
  if (any_failed_.load(std::memory_order_relaxed)) {
    for (const std::uint32_t parent : schedule_.edges[step]) {
      if (!reporter_->record(parent).stops_dependents()) continue;
      record.state = TaskState::kSkipped;
      return false;
    }
  }
  record.state = setup_.job->is_cancelled() ? TaskState::kCancelled : TaskState::kDone;
  return record.state == TaskState::kDone;
}

bool Dispatch::needs_idle_stream(std::uint32_t step) const {
  const graph::Task& task = task_of(step);
  if (schedule_.is_replayed(step)) return false;
  if (task.kind == TaskKind::kHost || task.control != graph::kNone) return true;
  if (task.kind == TaskKind::kDevice) return false;
  const auto is_pageable = [&](BufferId id) {
    return setup_.form->structure().buffer(id).memory == Memory::kHost &&
           !services_.device.is_pinned(setup_.instance->address(id));
  };
  return is_pageable(task.reads[0]) || is_pageable(task.writes[0]);
}

void Dispatch::enqueue(Lane& lane, std::uint32_t step) {
  const auto tasks = schedule_.members[step];
  const bool replayed = schedule_.is_replayed(step);
  const TaskContext context = context_of(lane);
  reporter_->record(step).worker = static_cast<std::int8_t>(context.worker);
  lane.tail = nullptr;
  lane.idle = false;
  lane.window.add(tasks.size(), schedule_.weights[step].cost_us);
  try {
    std::optional<Range> range;
    if (has_profiler_) {
      const std::string name = setup_.form->structure().task_name(tasks.front());
      range.emplace(
          services_.device,
          replayed ? fmt::format("replay of {} tasks from {}", tasks.size(), name) : name);
    }
    if (setup_.tracer != nullptr) setup_.tracer->begin(step, context);
    if (replayed) {
      setup_.armed->recordings[step]->launch(lane.stream);
    } else {
      setup_.instance->launch_task(*setup_.form, tasks.front(), context);
    }
    if (setup_.tracer != nullptr) setup_.tracer->end(step, lane.stream, false);
  } catch (...) {
    fail(step);
  }
}

Async Dispatch::run_on_idle_stream(Lane& lane, std::uint32_t step) {
  if (!lane.idle) {
    reporter_->record(step).state = TaskState::kCancelled;  // It stays unlaunched after a fault.
    Completion::Until until = completion_.until(&mark(lane));
    co_await until;
    reporter_->reach(lane.index, plan_.position_of[step]);
    lane.idle = true;
  }
  const graph::Task& task = task_of(step);
  const graph::Structure& structure = setup_.form->structure();
  const std::uint32_t index = schedule_.members[step].front();
  if (task.kind == TaskKind::kHost) co_await services_.workers.yield_to(Pool::kHost);
  const std::uint64_t range =
      has_profiler_ ? services_.device.begin_range(structure.task_name(index)) : 0;
  try {
    const bool runs = should_run(step);  // It may have been cancelled while it waited.
    if (runs && setup_.tracer != nullptr) setup_.tracer->begin(step, context_of(lane));
    if (runs && task.kind == TaskKind::kHost) {
      setup_.instance->launch_task(*setup_.form, index, context_of(lane));
    } else if (runs && task.control != graph::kNone) {
      reporter_->record(step).worker = static_cast<std::int8_t>(services_.workers.current());
      lane.tail = nullptr;
      co_await run_rounds(lane, step);
    } else if (runs) {
      void* to = setup_.instance->address(task.writes[0]);
      const void* from = setup_.instance->address(task.reads[0]);
      const graph::Buffer& source = structure.buffer(task.reads[0]);
      lane.tail = nullptr;
      lane.idle = false;
      Async copy = source.memory == Memory::kDevice
                       ? services_.transfers.download(to, from, source.size_bytes, lane.stream)
                       : services_.transfers.upload(to, from, source.size_bytes, lane.stream);
      co_await copy;
    }
    if (runs && setup_.tracer != nullptr) {
      if (task.control != graph::kNone) lane.idle = false;
      setup_.tracer->end(step, lane.stream, task.kind == TaskKind::kTransfer);
    }
  } catch (...) {
    fail(step);
  }
  if (has_profiler_) services_.device.end_range(range);
  lane.window.add(1, 0);
  report_when_done(lane, plan_.position_of[step] + 1, Urgency::kLazy);
  co_await services_.workers.become_worker();
}

void Dispatch::end_step(Lane& lane, std::uint32_t step) {
  if (setup_.profile) take_time(lane);
  if (plan_.awaited[step]) done_events_[step] = &mark(lane);
  if (task_of(step).notify) report_when_done(lane, plan_.position_of[step] + 1, Urgency::kUrgent);
}

void Dispatch::fail(std::uint32_t step) {
  const Error error = current_error(ErrorCode::kTaskFailed);
  // Unless the device is gone, a refused launch is the task's failure, not the device's.
  const bool refused = error.code() == ErrorCode::kDeviceError;
  reporter_->fail(step, refused ? Error(ErrorCode::kTaskFailed, error.what()) : error);
  any_failed_ = true;
  if (error.code() == ErrorCode::kDeviceLost) note_fault(error);
}

device::Event& Dispatch::mark(Lane& lane) {
  if (lane.tail == nullptr) {
    device::Event* event = lane.borrowed.emplace_back(&services_.events.take());
    event->record(lane.stream);
    lane.tail = event;
  }
  return *lane.tail;
}

void Dispatch::report_when_done(Lane& lane, std::uint32_t position, Urgency urgency) {
  if (!reporter_->sends_events()) return;
  completion_.watch(
      &mark(lane), urgency,
      [reporter = reporter_, stream = lane.index, position](const std::optional<Error>& fault) {
        if (!fault) reporter->reach(stream, position);
      });
}

void Dispatch::take_time(Lane& lane) {
  lane.tail = nullptr;
  timed_events_.emplace_back(&services_.timed_events.take())->record(lane.stream);
}

std::vector<float> Dispatch::step_times_us() const {
  std::vector<float> times_us;
  for (std::size_t i = 1; i < timed_events_.size(); ++i) {
    times_us.push_back(
        static_cast<float>(timed_events_[i]->microseconds_since(*timed_events_[i - 1])));
  }
  return times_us;
}

void Dispatch::note_fault(const Error& error) {
  if (!faulted_.exchange(true)) fault_.emplace(error.code(), error.what());
}

TaskContext Dispatch::context_of(const Lane& lane) const {
  return {.stream = lane.stream,
          .stream_index = static_cast<int>(setup_.streams[lane.index]),
          .worker = services_.workers.current()};
}

const graph::Task& Dispatch::task_of(std::uint32_t step) const {
  return setup_.form->structure().tasks[schedule_.members[step].front()];
}

}  // namespace launcher::job
