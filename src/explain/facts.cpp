#include "explain/facts.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "launcher/text.hpp"

namespace launcher::explaining {
namespace {

// Even in a replay, a kernel starts about this long after the one before it ends.
constexpr double kStartUs = 1;
// Tracing puts gaps between the tasks of a busy stream. They are taken to lie between these.
constexpr double kLeastGapUs = 10;
constexpr double kMostGapUs = 50;
// A shorter task's time says more about latency and caches than about bandwidth.
constexpr double kLongUs = 10;
// A shorter task may well be over before its launch call returns.
constexpr double kOutlastsLaunchUs = 200;
// No cache is this much faster than memory: such a task touches little of what it declares.
constexpr double kImplausibleRate = 2.5;

[[noreturn]] void refuse(const std::string& problem) {
  throw Error(ErrorCode::kInvalidArgument, "the evidence does not fit together: " + problem);
}

void check(const Measurement& measurement, std::string_view name) {
  const auto is_time = [](double us) { return std::isfinite(us) && us > 0; };
  if (!is_time(measurement.elapsed_us) || !is_time(measurement.timeline.elapsed_us)) {
    refuse(fmt::format("the {} run has no time", name));
  }
  const std::vector<TimedTask>& tasks = measurement.timeline.tasks;
  if (tasks.empty()) refuse(fmt::format("the {} run has no tasks", name));
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    const TimedTask& task = tasks[i];
    if (!task.ran || !std::isfinite(task.run.length_us() + task.launch.length_us())) {
      refuse(fmt::format("task {} has no times in the {} run", quote(task.id), name));
    }
    if (std::ranges::any_of(task.depends_on, [i](std::uint32_t parent) { return parent >= i; })) {
      refuse(fmt::format("task {} depends on one that is not before it", quote(task.id)));
    }
  }
}

void check(const Evidence& evidence) {
  check(evidence.serial, "serial");
  check(evidence.spread, "spread");
  check(evidence.chosen, "chosen");
  if (evidence.spread.timeline.tasks.size() != evidence.serial.timeline.tasks.size()) {
    refuse("the serial and spread runs have different tasks");
  }
}

std::vector<Interval> merged(std::vector<Interval> intervals, double gap_us = 0) {
  std::ranges::sort(intervals, {}, &Interval::begin_us);
  std::vector<Interval> result;
  for (const Interval& next : intervals) {
    if (result.empty() || next.begin_us > result.back().end_us + gap_us) result.push_back(next);
    result.back().end_us = std::max(result.back().end_us, next.end_us);
  }
  return result;
}

double length_us(const std::vector<Interval>& intervals) {
  double sum = 0;
  for (const Interval& interval : intervals) sum += interval.length_us();
  return sum;
}

// The tasks of one replay share a launch call.
std::vector<bool> launched_alone(const Timeline& timeline) {
  std::map<std::pair<double, double>, int> users;
  for (const TimedTask& task : timeline.tasks) ++users[{task.launch.begin_us, task.launch.end_us}];
  std::vector<bool> alone;
  alone.reserve(timeline.tasks.size());
  for (const TimedTask& task : timeline.tasks) {
    alone.push_back(
        timeline.mode != Mode::kReplay ||
        (timeline.tasks.size() > 1 && users[{task.launch.begin_us, task.launch.end_us}] == 1));
  }
  return alone;
}

// `part` gives each task's share in microseconds.
template <typename Part>
Load load_of(std::size_t tasks, const Part& part) {
  Load load;
  std::vector<double> parts(tasks);
  for (std::uint32_t task = 0; task < tasks; ++task) {
    parts[task] = part(task);
    if (parts[task] <= 0) continue;
    load.us += parts[task];
    load.tasks.push_back(task);
  }
  std::ranges::stable_sort(load.tasks, std::greater{},
                           [&](std::uint32_t task) { return parts[task]; });
  return load;
}

using Edges = std::map<std::pair<std::uint32_t, std::uint32_t>, const ReuseEdge*>;

Load longest_path(const std::vector<TimedTask>& tasks, const std::vector<double>& task_us,
                  const Edges& left_out = {}) {
  std::vector<double> end_us(tasks.size());
  std::vector<std::uint32_t> before(tasks.size());
  for (std::uint32_t task = 0; task < tasks.size(); ++task) {
    before[task] = task;
    for (const std::uint32_t parent : tasks[task].depends_on) {
      if (end_us[parent] <= end_us[task] || left_out.contains({parent, task})) continue;
      end_us[task] = end_us[parent];
      before[task] = parent;
    }
    end_us[task] += task_us[task];
  }
  auto task = static_cast<std::uint32_t>(std::ranges::max_element(end_us) - end_us.begin());
  Load path{end_us[task], {task}};
  for (; before[task] != task; task = before[task]) path.tasks.push_back(before[task]);
  std::ranges::reverse(path.tasks);
  return path;
}

// Waiting for a launch lengthens a task in the serial trace, and sharing the device does in the
// other, so the shorter is the truer. What tracing still adds is bounded by the untraced times.
void add_times(const Evidence& evidence, Facts& facts) {
  const std::vector<TimedTask>& tasks = evidence.serial.timeline.tasks;
  double sum_us = 0;
  for (std::size_t i = 0; i < tasks.size(); ++i) {
    const double us =
        std::min(tasks[i].run.length_us(), evidence.spread.timeline.tasks[i].run.length_us());
    sum_us += facts.task_us.emplace_back(std::max(us, 0.0) + kStartUs);
  }
  const double path_us = longest_path(tasks, facts.task_us).us;
  double scale = 1;
  for (const Layout& run : {facts.serial, facts.spread, facts.chosen}) {
    if (run.fused_kernels != 0) continue;
    scale = std::min(scale, run.elapsed_us / (run.streams == 1 ? sum_us : path_us));
  }
  for (double& us : facts.task_us) us *= scale;
  facts.work = load_of(tasks.size(), [&](std::uint32_t task) { return facts.task_us[task]; });
  facts.path = longest_path(tasks, facts.task_us);

  Edges reused;
  for (const ReuseEdge& edge : evidence.reuse_edges) reused[{edge.earlier, edge.later}] = &edge;
  facts.path_without_reuse_us = longest_path(tasks, facts.task_us, reused).us;
  for (std::size_t i = 1; i < facts.path.tasks.size(); ++i) {
    const auto found = reused.find({facts.path.tasks[i - 1], facts.path.tasks[i]});
    if (found != reused.end()) facts.reused.push_back(*found->second);
  }
}

void add_launches(const Evidence& evidence, Facts& facts) {
  const std::vector<TimedTask>& tasks = evidence.serial.timeline.tasks;
  const auto launch_us = [&](std::uint32_t task) {
    const bool enqueues = tasks[task].activity != Activity::kHost && !tasks[task].pageable;
    return enqueues ? tasks[task].launch.length_us() : 0;
  };
  const std::vector<bool> alone = launched_alone(evidence.spread.timeline);
  facts.blocking = load_of(tasks.size(), [&](std::uint32_t task) {
    const double again_us =
        alone[task] ? evidence.spread.timeline.tasks[task].launch.length_us() : 0;
    const double us = facts.task_us[task];
    return us >= kOutlastsLaunchUs && std::min(launch_us(task), again_us) >= 0.8 * us ? us : 0;
  });
  facts.launching = load_of(tasks.size(), [&](std::uint32_t task) {
    const double waited_us = evidence.device.launch_blocking ? facts.task_us[task] : 0;
    return launch_us(task) - waited_us;
  });
}

void add_memory(const Evidence& evidence, Facts& facts) {
  const double bytes_per_us = evidence.device.memory_bytes_per_second / 1e6;
  if (bytes_per_us <= 0) return;
  const std::vector<TimedTask>& tasks = evidence.serial.timeline.tasks;
  facts.memory = load_of(tasks.size(), [&](std::uint32_t i) {
    const double us = facts.task_us[i];
    const double least_us =
        static_cast<double>(tasks[i].read_bytes + tasks[i].written_bytes) / bytes_per_us;
    const bool telling = tasks[i].activity == Activity::kCompute && us >= kLongUs &&
                         least_us <= kImplausibleRate * us;
    return telling ? std::min(least_us, us) : 0;
  });
  facts.memory_bytes = facts.memory.us * bytes_per_us;
}

void add_transfers(const Evidence& evidence, Facts& facts) {
  const std::vector<TimedTask>& tasks = evidence.serial.timeline.tasks;
  const auto copies = [&](Activity direction) {
    return load_of(tasks.size(), [&](std::uint32_t task) {
      return tasks[task].activity == direction ? facts.task_us[task] : 0;
    });
  };
  const Load up = copies(Activity::kUpload);
  const Load down = copies(Activity::kDownload);
  const Activity busier = up.us >= down.us ? Activity::kUpload : Activity::kDownload;
  facts.transfers = up.us >= down.us ? up : down;
  facts.pageable = load_of(tasks.size(), [&](std::uint32_t task) {
    return tasks[task].pageable ? facts.task_us[task] : 0;
  });
  const auto bytes_of = [&](const Load& load) {
    double sum = 0;
    for (const std::uint32_t task : load.tasks) sum += static_cast<double>(tasks[task].read_bytes);
    return sum;
  };
  facts.transfer_bytes = bytes_of(facts.transfers);
  facts.pageable_bytes = bytes_of(facts.pageable);

  std::vector<Interval> copying;
  std::vector<Interval> computing;
  const Timeline& chosen = evidence.chosen.timeline;
  for (const TimedTask& task : chosen.tasks) {
    if (task.activity == busier) copying.push_back(task.run);
    if (task.activity == Activity::kCompute || task.activity == Activity::kHost) {
      computing.push_back(task.run);
    }
  }
  // A trace of many short tasks understates the first; a host that stages slowly, the second.
  facts.transfer_share = std::min(1.0, std::max(length_us(merged(copying)) / chosen.elapsed_us,
                                                facts.transfers.us / facts.chosen.elapsed_us));
  facts.compute_share = length_us(merged(computing)) / chosen.elapsed_us;
}

}  // namespace

Layout layout_of(const Measurement& measurement) {
  const Timeline& timeline = measurement.timeline;
  Layout layout{.elapsed_us = measurement.elapsed_us};
  std::map<int, std::vector<Interval>> streams;
  std::set<std::string_view> fused;  // A task may have a share in several kernels.
  for (const TimedTask& task : timeline.tasks) {
    streams[task.stream].push_back(task.run);
    fused.insert(task.fused.begin(), task.fused.end());
    layout.fused_kernels += task.fused.empty() ? 0 : 1;
  }
  layout.streams = streams.size();
  layout.fused_tasks = fused.size();
  std::vector<Interval> busy;
  for (const auto& [stream, runs] : streams) {
    const double stretch_us =
        (timeline.elapsed_us - measurement.elapsed_us) / static_cast<double>(runs.size());
    const std::vector<Interval> spells =
        merged(runs, std::clamp(2 * stretch_us, kLeastGapUs, kMostGapUs));
    busy.insert(busy.end(), spells.begin(), spells.end());
  }
  const double any_us = length_us(merged(busy));
  if (any_us > 0) layout.concurrency = length_us(busy) / any_us;
  const std::vector<bool> alone = launched_alone(timeline);
  layout.replayed = 2 * std::count(alone.begin(), alone.end(), true) < std::ssize(alone);
  return layout;
}

Facts facts_of(const Evidence& evidence) {
  check(evidence);
  Facts facts{.serial = layout_of(evidence.serial),
              .spread = layout_of(evidence.spread),
              .chosen = layout_of(evidence.chosen)};
  add_times(evidence, facts);
  add_launches(evidence, facts);
  add_memory(evidence, facts);
  add_transfers(evidence, facts);
  return facts;
}

const std::string& label_of(const Evidence& evidence, std::size_t task) {
  const bool labelled = task < evidence.labels.size() && !evidence.labels[task].empty();
  return labelled ? evidence.labels[task] : evidence.serial.timeline.tasks[task].id;
}

}  // namespace launcher::explaining
