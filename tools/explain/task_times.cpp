#include "task_times.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>

#include "cupti.hpp"

namespace launcher::check {
namespace {

constexpr std::size_t kRuns = 9;
constexpr std::array kModes{Mode::kSerial, Mode::kThreads, Mode::kReplay};

// By task, then by run.
using Samples = std::vector<std::vector<double>>;

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// One chain, so that CUPTI's kernels are in the tasks' order. Only the last task may have several.
Graph chain() {
  Graph graph;
  std::vector<TaskId> last;
  const auto add = [&](std::string id, std::string op, std::vector<Operand> in,
                       Value::Object fields = {}) {
    last = {
        graph.add_op({std::move(id), std::move(op), std::move(in), {}, std::move(fields), last})};
  };
  const BufferId tiny = graph.buffer({4096}, Random{1});
  add("tiny tanh, idle stream", "tanh", {tiny});
  for (const int us : {1000, 100, 20, 5}) {
    add(fmt::format("delay of {} us", us), "delay", {}, {{"us", us}});
  }
  add("tiny tanh, busy stream", "tanh", {tiny});
  add("tanh of 4 MiB", "tanh", {graph.buffer({1 << 20}, Random{2})});
  add("mul of 256 MiB", "mul", {graph.buffer({1 << 26}, Random{3}), 2});
  const BufferId matrix = graph.buffer({2048, 2048}, Random{4});
  add("matmul of 2048", "matmul", {matrix, matrix});
  return graph;
}

Samples traced(Launcher& launcher, const Graph& graph, Mode mode) {
  Samples samples(graph.task_count());
  for (std::size_t run = 0; run < kRuns; ++run) {
    const JobResult result = launcher.run(graph, {.mode = mode, .trace = true});
    if (!result.timeline) throw Error(ErrorCode::kInternal, result.warnings.back());
    for (std::size_t task = 0; task < samples.size(); ++task) {
      samples[task].push_back(result.timeline->tasks[task].run.length_us());
    }
  }
  return samples;
}

Samples profiled(Launcher& launcher, const Graph& graph) {
  launcher.run(graph, {.mode = Mode::kSerial});
  const std::vector<Interval> kernels = profile_kernels([&] {
    for (std::size_t run = 0; run < kRuns; ++run) launcher.run(graph, {.mode = Mode::kSerial});
  });
  const std::size_t each = kernels.size() / kRuns;
  Samples samples(graph.task_count());
  if (kernels.size() % kRuns != 0 || each < samples.size()) {
    for (const Interval& kernel : kernels) fmt::print("{:.1f} ", kernel.length_us());
    throw Error(ErrorCode::kInternal, fmt::format("CUPTI saw {} kernels in {} runs of {} tasks",
                                                  kernels.size(), kRuns, samples.size()));
  }
  for (std::size_t first = 0; first < kernels.size(); first += each) {
    for (std::size_t task = 0; task < samples.size(); ++task) {
      const std::size_t last = task + 1 == samples.size() ? each - 1 : task;
      samples[task].push_back(kernels[first + last].end_us - kernels[first + task].begin_us);
    }
  }
  return samples;
}

}  // namespace

bool compare_task_times(Launcher& launcher) {
  const Graph graph = chain();
  // These come first, because CUPTI slows launches.
  std::array<Samples, kModes.size()> ours;
  for (std::size_t i = 0; i < kModes.size(); ++i) ours[i] = traced(launcher, graph, kModes[i]);
  const Samples theirs = profiled(launcher, graph);

  bool all_agree = true;
  fmt::print("{:<24}{:>10}", "microseconds", "CUPTI");
  for (const Mode mode : kModes) fmt::print("{:>10} ", to_string(mode));
  for (std::uint32_t task = 0; task < theirs.size(); ++task) {
    const double expected_us = median(theirs[task]);
    fmt::print("\n{:<24}{:>10.1f}", graph.task_name(TaskId{task}), expected_us);
    for (const Samples& samples : ours) {
      const double us = median(samples[task]);
      const bool agrees = std::abs(us - expected_us) <= std::max(3.0, 0.1 * expected_us);
      fmt::print("{:>10.1f}{}", us, agrees ? ' ' : '!');
      all_agree = all_agree && agrees;
    }
  }
  fmt::print("\n{}\n",
             all_agree ? "ok: all are within 10% or 3 us" : "FAIL: those marked ! differ");
  return all_agree;
}

}  // namespace launcher::check
