// A loop or a branch that no recording holds: the host reads its condition, and gives each round of
// its body a Dispatch of its own.
#include "graph/alarm.hpp"
#include "job/dispatch.hpp"

namespace launcher::job {

Async Dispatch::run_rounds(Lane& lane, std::uint32_t step) {
  const std::uint32_t task = schedule_.members[step].front();
  const graph::Structure& structure = setup_.form->structure();
  const std::uint32_t index = structure.tasks[task].control;
  const graph::Control& control = structure.controls[index];
  device::Decision decision = setup_.instance->decision(*setup_.form, task);
  device::LoopNotes notes{};
  decision.notes = &notes;
  const void* on_device = nullptr;
  void* copy = setup_.instance->condition_copy(index);
  if (control.condition && structure.buffer(*control.condition).memory == Memory::kDevice) {
    on_device = std::exchange(decision.condition, copy);
  }

  for (bool is_first = true; is_first || control.is_loop(); is_first = false) {
    if (on_device != nullptr) {
      services_.device.copy(copy, on_device, decision.condition_bytes, lane.stream);
      co_await services_.drain(lane.stream);
    }
    const bool holds = decide(decision, is_first);
    if (!holds && control.is_loop()) break;
    co_await run_round(lane, index, holds ? 0 : 1);
  }
  if (device::load_word(decision.status->state) == device::LoopStatus::kOverrun) {
    throw Error(ErrorCode::kTaskFailed, graph::cause_of_overrun(structure, control));
  }
}

Async Dispatch::await_verdict(Lane& lane, std::uint32_t step) {
  Completion::Until until = completion_.until(&mark(lane));
  co_await until;
  co_await services_.workers.become_worker();
  if (device::load_word(setup_.instance->signals().alarm) == 0) co_return;
  reporter_->record(step).has_met_alarm = true;
  any_failed_ = true;
}

Async Dispatch::run_round(const Lane& lane, std::uint32_t control, std::size_t which) {
  const Instance::Armed& armed = setup_.armed->bodies[control][which];
  const auto others =
      setup_.streams.begin() + static_cast<std::ptrdiff_t>(schedule_.rounds[control].first_stream);
  Setup inner{.job = setup_.job,
              .form = setup_.form->bodies(control)[which].get(),
              .instance = &setup_.instance->body(control, which),
              .armed = &armed,
              .streams = {setup_.streams[lane.index]},
              .is_round = true};
  inner.streams.insert(inner.streams.end(), others,
                       others + static_cast<std::ptrdiff_t>(armed.schedule->stream_count) - 1);
  if (setup_.tracer != nullptr) inner.tracer = &setup_.tracer->next_round(control, which);
  // Even from a worker, so that rounds neither nest on the stack nor keep other jobs out.
  co_await services_.workers.yield_to(Pool::kLaunch);
  if (armed.schedule->members.rows() == 0) co_return;

  JobResult result;
  Dispatch round(services_, std::move(inner));
  co_await round.run(true, result);
  if (result.error) {
    if (round.has_faulted()) note_fault(*result.error);
    throw Error(*result.error);
  }
  // A loop stops by itself before its next round, but this may have been its last.
  if (result.state == JobState::kCancelled) {
    device::store_word(setup_.instance->signals().interrupted, 1);
  }
}

}  // namespace launcher::job
