#include "plan/schedule.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "graph/tasks.hpp"
#include "launcher/text.hpp"

namespace launcher::plan {
namespace {

using graph::TaskKind;

constexpr std::size_t kMaxBriefSteps = 16;

std::string_view why_loose(const graph::Structure& structure, const graph::Task& task,
                           bool opens_bodies) {
  if (opens_bodies && task.control != kNone) return "is traced round by round";
  return graph::why_unrecordable(structure, task);
}

PlacementRule rule_of(Variant variant) {
  switch (variant) {
    case Variant::kSerial:
    case Variant::kReplayOneStream:
      return one_stream;
    case Variant::kThreads:
      return first_child;
    case Variant::kReplayPlaced:
    case Variant::kThreadsPlaced:
      return longest_path;
    case Variant::kReplay:
      break;
  }
  return nullptr;
}

// Schedule::is_checked, by task.
std::vector<bool> checked_tasks(const graph::Structure& structure, const Dag& dag) {
  if (structure.controls.empty()) return {};
  const auto is_callers = [&](BufferId id) {
    return structure.buffer(structure.buffer(id).root).storage == graph::Storage::kExternal;
  };
  std::vector<bool> precedes_write(dag.size());
  for (std::uint32_t task = dag.size(); task-- > 0;) {
    if (precedes_write[task] || std::ranges::any_of(structure.tasks[task].writes, is_callers)) {
      for (const std::uint32_t parent : dag.edges()[task]) precedes_write[parent] = true;
    }
    precedes_write[task] = precedes_write[task] && structure.tasks[task].control != kNone;
  }
  return precedes_write;
}

void schedule_tasks(Schedule& schedule, const Dag& dag, std::span<const Weight> weights) {
  for (std::uint32_t task = 0; task < dag.size(); ++task) schedule.members.add_row({&task, 1});
  schedule.edges = dag.edges();
  schedule.weights.assign(weights.begin(), weights.end());
  schedule.plan = make_plan(dag, rule_of(schedule.variant)(dag, weights));
}

void schedule_segments(Schedule& schedule, const graph::Structure& structure, const Dag& dag,
                       std::span<const Weight> weights, bool opens_bodies) {
  std::vector<bool> loose(dag.size());
  for (std::size_t task = 0; task < loose.size(); ++task) {
    loose[task] = !why_loose(structure, structure.tasks[task], opens_bodies).empty();
  }
  std::vector<bool> alone = loose;
  for (std::size_t task = 0; task < schedule.is_checked.size(); ++task) {
    if (schedule.is_checked[task]) alone[task] = true;
  }
  Condensed steps = condense(dag, weights, alone);
  if (!schedule.is_checked.empty()) {
    const std::vector<bool> by_task = std::exchange(schedule.is_checked, {});
    for (std::uint32_t step = 0; step < steps.dag.size(); ++step)
      schedule.is_checked.push_back(by_task[steps.members[step].front()]);
  }
  schedule.segments.resize(steps.dag.size());
  for (std::uint32_t step = 0; step < steps.dag.size(); ++step) {
    if (loose[steps.members[step].front()]) continue;
    schedule.segments[step] =
        make_segment(dag, weights, steps.members[step], rule_of(schedule.variant));
  }
  schedule.plan = make_plan(steps.dag, first_child(steps.dag, steps.weights));
  schedule.members = std::move(steps.members);
  schedule.edges = steps.dag.edges();
  schedule.weights = std::move(steps.weights);
}

bool is_brief(const Schedule& schedule, const graph::Structure& structure) {
  if (schedule.plan.chains.size() > 1 || schedule.members.rows() > kMaxBriefSteps) return false;
  if (std::ranges::count(schedule.is_checked, true) != 0) return false;
  for (std::uint32_t step = 0; step < schedule.members.rows(); ++step) {
    const graph::Task& task = structure.tasks[schedule.members[step].front()];
    if (!schedule.is_replayed(step) &&
        (task.kind == TaskKind::kHost || !task.traits.replayable || task.control != kNone)) {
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

Replayability check_replay(const graph::Structure& structure, const Dag& dag, bool opens_bodies) {
  const std::vector<bool> is_checked = checked_tasks(structure, dag);
  std::size_t checked = 0;
  std::size_t loose = 0;
  std::size_t undeclared = 0;
  std::size_t example = 0;
  for (std::size_t i = structure.tasks.size(); i-- > 0;) {
    const graph::Task& task = structure.tasks[i];
    if (why_loose(structure, task, opens_bodies).empty()) {
      checked += !is_checked.empty() && is_checked[i] ? 1 : 0;
      continue;
    }
    ++loose;
    const bool by_omission = task.kind == TaskKind::kDevice && !task.notify;
    undeclared += by_omission ? 1 : 0;
    if (by_omission || undeclared == 0) example = i;
  }
  if (loose <= kMaxLooseItems && loose + checked > kMaxLooseItems) {
    return {false, fmt::format("not replayed: {} loops and branches come before a write to a named "
                               "or external buffer, and the limit is {}",
                               checked, kMaxLooseItems - loose)};
  }
  if (loose == 0) return {true, {}};

  const std::string cause =
      fmt::format("task {} {}", quote(structure.task_name(example)),
                  why_loose(structure, structure.tasks[example], opens_bodies));
  if (loose == structure.tasks.size() && !opens_bodies) {
    return {false, fmt::format("not replayed: no task can be recorded; {}", cause)};
  }
  if (loose > kMaxLooseItems) {
    return {false, fmt::format("not replayed: {} tasks cannot be recorded, and the limit is {}; {}",
                               loose, kMaxLooseItems, cause)};
  }
  if (undeclared == 0) return {true, {}};
  return {true, fmt::format("replayed in part: {}{}", cause,
                            undeclared > 1 ? fmt::format(", like {} more", undeclared - 1) : "")};
}

Schedule make_schedule(Variant variant, const graph::Structure& structure, const Dag& dag,
                       std::span<const Weight> weights, bool opens_bodies) {
  Schedule schedule{.variant = variant, .is_checked = checked_tasks(structure, dag)};
  if (mode_of(variant) == Mode::kReplay) {
    schedule_segments(schedule, structure, dag, weights, opens_bodies);
  } else {
    schedule_tasks(schedule, dag, weights);
  }
  schedule.is_brief = is_brief(schedule, structure);
  schedule.stream_count = schedule.plan.streams.rows();
  return schedule;
}

Segment make_body_segment(Variant variant, const Dag& dag, std::span<const Weight> weights) {
  if (dag.size() == 0) return {};
  std::vector<std::uint32_t> all(dag.size());
  std::iota(all.begin(), all.end(), 0U);
  return make_segment(dag, weights, all, rule_of(variant));
}

}  // namespace launcher::plan
