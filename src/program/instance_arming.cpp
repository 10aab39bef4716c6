// The half of Instance that makes a schedule ready to launch.
#include <fmt/core.h>

#include <algorithm>

#include "launcher/text.hpp"
#include "program/instance.hpp"

namespace launcher::program {

/// What the scripts of one recording share.
struct Instance::Recorder {
  TaskContext context;
  const Armed* armed;
  /// The task that was last reached.
  const graph::Structure* structure = nullptr;
  std::uint32_t task = 0;
};

Instance::Armed* Instance::find_armed(const Schedule& schedule, const Bindings& bindings,
                                      bool traced) {
  const auto found = std::ranges::find_if(armed_, [&](const Armed& armed) {
    return armed.schedule.get() == &schedule && armed.traced == traced &&
           (schedule.segments.empty() || armed.bindings == bindings);
  });
  if (found == armed_.end()) return nullptr;
  armed_.splice(armed_.begin(), armed_, found);
  return &armed_.front();
}

Instance::Armed Instance::make_armed(const Form& form, std::shared_ptr<const Schedule> schedule,
                                     runtime::Workers& workers, const TaskContext& context,
                                     bool traced) const {
  Armed armed{.schedule = std::move(schedule), .traced = traced};
  if (traced) armed.stamps.resize(2 * form.structure().tasks.size());
  for (auto& stamp : armed.stamps) stamp = device_.create_event(true);
  if (!armed.schedule->segments.empty()) armed.bindings = bindings_;
  for (const plan::Segment& segment : armed.schedule->segments) {
    armed.recordings.push_back(segment.items.empty() ? nullptr
                                                     : record(form, segment, context, armed));
  }
  if (armed.schedule->plan.chains.size() > 1) {
    armed.flow = std::make_unique<runtime::Flow>(workers, armed.schedule->plan.chain_edges);
  }
  armed.bodies.resize(armed.schedule->rounds.size());
  for (std::size_t control = 0; control < armed.bodies.size(); ++control) {
    for (const auto& inner : armed.schedule->rounds[control].bodies) {
      const std::size_t which = armed.bodies[control].size();
      armed.bodies[control].push_back(
          body(control, which)
              .make_armed(*form.bodies(control)[which], inner, workers, context, traced));
    }
  }
  return armed;
}

Instance::Armed& Instance::arm(const Form& form, std::shared_ptr<const Schedule> schedule,
                               runtime::Workers& workers, const TaskContext& context, bool traced) {
  Armed armed = make_armed(form, std::move(schedule), workers, context, traced);
  // Of the variants that only `auto` uses, one at a time is worth its memory.
  armed_.remove_if([&](const Armed& old) {
    if (traced) return old.traced;
    const Variant variant = old.schedule->variant;
    if (variant == armed.schedule->variant) return old.schedule != armed.schedule;
    return variant != plan::variant_of(mode_of(variant));
  });
  if (armed_.size() > kMaxBindings + 2) armed_.pop_back();
  return armed_.emplace_front(std::move(armed));
}

// A traced recording holds no bodies, so the stamps are always those of `form`.
device::RecordingScript Instance::script_for(const Form& form,
                                             std::shared_ptr<const plan::Segment> segment,
                                             Recorder& recorder) const {
  device::RecordingScript script{.node_count = segment->items.size()};
  script.parents = [segment](std::size_t node) { return segment->edges[node]; };
  script.enqueue = [this, &form, &recorder, segment](std::size_t node, Stream stream,
                                                     bool follows_kernel) {
    const Armed& armed = *recorder.armed;
    const std::uint32_t task = recorder.task = segment->items[node];
    recorder.structure = &form.structure();
    TaskContext context = recorder.context;
    context.stream = stream;
    context.early_launch =
        follows_kernel && !armed.traced && form.structure().tasks[task].traits.early_launch;
    if (armed.traced) armed.before(task).record_in_replay(stream);
    launch_task(form, task, context);
    if (armed.traced) armed.after(task).record_in_replay(stream);
  };
  script.control = [this, &form, &recorder, segment = std::move(segment)](
                       std::size_t node) -> std::unique_ptr<device::ControlScript> {
    const std::uint32_t task = segment->items[node];
    const std::uint32_t index = form.structure().tasks[task].control;
    if (index == graph::kNone) return nullptr;
    recorder.structure = &form.structure();
    recorder.task = task;
    auto control = std::make_unique<device::ControlScript>();
    control->decision = decision(form, task);
    for (const auto& inner : form.bodies(index)) {
      auto whole = std::make_shared<const plan::Segment>(
          inner->as_segment(recorder.armed->schedule->variant));
      control->bodies.push_back(
          body(index, control->bodies.size()).script_for(*inner, std::move(whole), recorder));
    }
    return control;
  };
  return script;
}

std::unique_ptr<device::Recording> Instance::record(const Form& form, const plan::Segment& segment,
                                                    const TaskContext& context,
                                                    const Armed& armed) const {
  Recorder recorder{context, &armed};
  try {
    return device_.record(script_for(form, {armed.schedule, &segment}, recorder), context.stream);
  } catch (...) {
    const Error error = current_error(ErrorCode::kTaskFailed);
    if (recorder.structure == nullptr) throw;
    throw Error(error.code(),
                fmt::format("recording stopped at task {}: {}",
                            quote(recorder.structure->task_name(recorder.task)), error.what()));
  }
}

}  // namespace launcher::program
