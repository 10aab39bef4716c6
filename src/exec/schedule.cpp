#include "exec/schedule.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "launcher/text.hpp"

namespace launcher::exec {
namespace {

using graph::TaskKind;

constexpr std::size_t kMaxBriefSteps = 16;

// Why the task must be launched by itself on every run, or nothing.
std::string_view why_loose(const graph::Structure& structure, const graph::Task& task) {
  if (task.kind == TaskKind::kHost) return "runs on the host";
  if (task.notify) return "has notify set";
  if (task.kind == TaskKind::kDevice) {
    return task.traits.replayable ? "" : "is not declared replayable";
  }
  const bool pageable = structure.buffer(task.reads[0]).memory == Memory::kHost ||
                        structure.buffer(task.writes[0]).memory == Memory::kHost;
  return pageable ? "copies pageable memory" : "";
}

plan::PlacementRule rule_of(Variant variant) {
  switch (variant) {
    case Variant::kSerial:
    case Variant::kReplayOneStream:
      return plan::one_stream;
    case Variant::kThreads:
      return plan::first_child;
    case Variant::kReplayPlaced:
    case Variant::kThreadsPlaced:
      return plan::longest_path;
    case Variant::kReplay:
      break;
  }
  return nullptr;
}

void schedule_tasks(Schedule& schedule, const plan::Dag& dag,
                    std::span<const plan::Weight> weights) {
  for (std::uint32_t task = 0; task < dag.size(); ++task) schedule.members.add_row({&task, 1});
  schedule.edges = dag.edges();
  schedule.weights.assign(weights.begin(), weights.end());
  schedule.plan = plan::make_plan(dag, rule_of(schedule.variant)(dag, weights));
}

void schedule_segments(Schedule& schedule, const graph::Structure& structure, const plan::Dag& dag,
                       std::span<const plan::Weight> weights) {
  std::vector<bool> loose(dag.size());
  for (std::size_t task = 0; task < loose.size(); ++task) {
    loose[task] = !why_loose(structure, structure.tasks[task]).empty();
  }
  plan::Condensed steps = plan::condense(dag, weights, loose);
  schedule.segments.resize(steps.dag.size());
  for (std::uint32_t step = 0; step < steps.dag.size(); ++step) {
    if (loose[steps.members[step].front()]) continue;
    schedule.segments[step] =
        plan::make_segment(dag, weights, steps.members[step], rule_of(schedule.variant));
  }
  schedule.plan = plan::make_plan(steps.dag, plan::first_child(steps.dag, steps.weights));
  schedule.members = std::move(steps.members);
  schedule.edges = steps.dag.edges();
  schedule.weights = std::move(steps.weights);
}

bool is_brief(const Schedule& schedule, const graph::Structure& structure) {
  if (schedule.plan.chains.size() > 1 || schedule.members.rows() > kMaxBriefSteps) return false;
  for (std::uint32_t step = 0; step < schedule.members.rows(); ++step) {
    const graph::Task& task = structure.tasks[schedule.members[step].front()];
    if (!schedule.is_replayed(step) && (task.kind == TaskKind::kHost || !task.traits.replayable)) {
      return false;
    }
  }
  return true;
}

}  // namespace

Mode mode_of(Variant variant) noexcept {
  if (variant == Variant::kSerial) return Mode::kSerial;
  const bool threads = variant == Variant::kThreads || variant == Variant::kThreadsPlaced;
  return threads ? Mode::kThreads : Mode::kReplay;
}

Variant variant_of(Mode mode) noexcept {
  if (mode == Mode::kSerial) return Variant::kSerial;
  return mode == Mode::kReplay ? Variant::kReplay : Variant::kThreads;
}

Replayability check_replay(const graph::Structure& structure) {
  std::size_t loose = 0;
  std::size_t undeclared = 0;
  std::size_t example = 0;
  for (std::size_t i = structure.tasks.size(); i-- > 0;) {
    const graph::Task& task = structure.tasks[i];
    if (why_loose(structure, task).empty()) continue;
    ++loose;
    const bool by_omission = task.kind == TaskKind::kDevice && !task.notify;
    undeclared += by_omission ? 1 : 0;
    if (by_omission || undeclared == 0) example = i;
  }
  if (loose == 0) return {true, {}};

  const std::string cause = fmt::format("task {} {}", quote(structure.task_name(example)),
                                        why_loose(structure, structure.tasks[example]));
  if (loose == structure.tasks.size()) {
    return {false, fmt::format("not replayed: no task can be recorded; {}", cause)};
  }
  if (loose > plan::kMaxLooseItems) {
    return {false, fmt::format("not replayed: {} tasks cannot be recorded, and the limit is {}; {}",
                               loose, plan::kMaxLooseItems, cause)};
  }
  if (undeclared == 0) return {true, {}};
  return {true, fmt::format("replayed in part: {}{}", cause,
                            undeclared > 1 ? fmt::format(", like {} more", undeclared - 1) : "")};
}

Schedule make_schedule(Variant variant, const graph::Structure& structure, const plan::Dag& dag,
                       std::span<const plan::Weight> weights) {
  Schedule schedule{.variant = variant};
  if (mode_of(variant) == Mode::kReplay) {
    schedule_segments(schedule, structure, dag, weights);
  } else {
    schedule_tasks(schedule, dag, weights);
  }
  schedule.is_brief = is_brief(schedule, structure);
  return schedule;
}

}  // namespace launcher::exec
