// Makes the runs that an explanation rests on.
#include <fmt/core.h>

#include <algorithm>
#include <limits>

#include "explain/declared.hpp"
#include "explain/snapshot.hpp"
#include "launcher/explain.hpp"

namespace launcher {
namespace {

using Clock = std::chrono::steady_clock;

// The ways take turns, so that a change in the machine's load falls on all of them.
constexpr int kRounds = 3;
constexpr int kRunsInTurn = 5;
constexpr int kTracedRuns = 3;
// Long runs vary little. A turn ends after this, and the rounds after a hundred times as much.
constexpr std::chrono::milliseconds kTurn{30};

class Runs {
 public:
  Runs(const RunOnce& run_once, std::vector<std::string>& warnings)
      : run_once_(run_once), warnings_(warnings) {}

  JobResult once(const Probe& probe) {
    JobResult result = run_once_(probe);
    if (result.error) throw Error(*result.error);
    if (result.state != JobState::kDone) {
      throw Error(ErrorCode::kNotRun, "cannot explain: a run was cancelled");
    }
    for (const std::string& warning : result.warnings) {
      if (std::ranges::find(warnings_, warning) == warnings_.end()) warnings_.push_back(warning);
    }
    return result;
  }

  bool settle(const Probe& probe, std::chrono::duration<double> patience) {
    const auto start = Clock::now();
    while (!once(probe).settled) {
      if (Clock::now() - start >= patience) return false;
    }
    return true;
  }

  void take_turn(const Probe& probe, std::vector<double>& times_us) {
    const auto end = Clock::now() + kTurn;
    for (int run = 0; run < kRunsInTurn && (run == 0 || Clock::now() < end); ++run) {
      times_us.push_back(once(probe).elapsed.count());
    }
  }

  // The least disturbed of a few, unless they are long.
  Timeline trace(Probe probe) {
    probe.trace = true;
    std::shared_ptr<const Timeline> best;
    for (int run = 0; run < kTracedRuns && (!best || best->elapsed_us < 100e3); ++run) {
      const auto timeline = once(probe).timeline;
      if (!timeline) {
        throw Error(ErrorCode::kInvalidArgument, "cannot explain: a traced run gave no timeline");
      }
      if (!best || timeline->elapsed_us < best->elapsed_us) best = timeline;
    }
    return *best;
  }

 private:
  const RunOnce& run_once_;
  std::vector<std::string>& warnings_;
};

struct Way {
  Probe probe;
  Measurement* result = nullptr;
  std::vector<double> times_us;
};

void measure(Runs& runs, std::vector<Way> ways) {
  const auto end = Clock::now() + (100 * kTurn);
  for (int round = 0; round < kRounds && (round < 2 || Clock::now() < end); ++round) {
    for (Way& way : ways) runs.take_turn(way.probe, way.times_us);
  }
  for (Way& way : ways) {
    // The lower median, which a cold first run does not move.
    std::ranges::sort(way.times_us);
    *way.result = {way.times_us[(way.times_us.size() - 1) / 2], way.times_us.size(),
                   runs.trace(way.probe)};
  }
}

Probe fastest(const std::vector<Trial>& trials) {
  Probe best{Mode::kThreads, Fusion::kOff};
  double best_us = std::numeric_limits<double>::infinity();
  for (const Trial& trial : trials) {
    if (trial.elapsed_us >= best_us) continue;
    best = {trial.mode, trial.fused ? Fusion::kOn : Fusion::kOff};
    best_us = trial.elapsed_us;
  }
  return best;
}

}  // namespace

Explanation explain(const Launcher& launcher, const Graph& graph, const Program& program,
                    const RunOnce& run_once, const ExplainOptions& options) {
  if (graph.task_count() == 0) {
    throw Error(ErrorCode::kInvalidArgument, "nothing to explain: the graph has no tasks");
  }
  Evidence evidence{
      .device = launcher.device(), .requested = options.run.mode, .labels = options.labels};
  Runs runs(run_once, evidence.warnings);

  Probe chosen{options.run.mode, options.run.fusion};
  if (chosen.mode == Mode::kAuto) {
    const bool settled = runs.settle(chosen, options.patience);
    evidence.trials = launcher.trials(program);
    if (!settled) {
      chosen = fastest(evidence.trials);
      evidence.warnings.push_back(
          fmt::format("auto had not settled after {:g} s, so this explains its fastest mode so far",
                      options.patience.count()));
    }
  }

  // The chosen way goes last, so that what stays in the caller's buffers is its result.
  const bool unfused = chosen.fusion != Fusion::kOn;
  const bool is_serial = unfused && chosen.mode == Mode::kSerial;
  const bool is_spread = unfused && chosen.mode == Mode::kReplay;
  std::vector<Way> ways;
  if (!is_serial) ways.push_back({{Mode::kSerial, Fusion::kOff}, &evidence.serial});
  if (!is_spread) ways.push_back({{Mode::kReplay, Fusion::kOff}, &evidence.spread});
  ways.push_back({chosen, &evidence.chosen});
  measure(runs, std::move(ways));
  // If `auto` chose serial, the two would differ only by noise.
  const Timeline& ran = evidence.chosen.timeline;
  if (ran.mode == Mode::kSerial && explaining::is_as_written(ran, graph))
    evidence.serial = evidence.chosen;
  if (is_spread) evidence.spread = evidence.chosen;

  explaining::add_declared(evidence, graph, options.scratch);
  return explain(std::move(evidence));
}

Explanation explain(Launcher& launcher, const Graph& graph, const ExplainOptions& options) {
  const Program program = launcher.prepare(graph);
  const explaining::Snapshot snapshot(launcher, graph, options.run);
  RunOptions run = options.run;
  run.read_outputs = false;
  run.on_tasks = nullptr;
  run.on_done = nullptr;
  bool has_run = false;
  const RunOnce run_once = [&](const Probe& probe) {
    if (std::exchange(has_run, true)) snapshot.restore();
    run.mode = probe.mode;
    run.fusion = probe.fusion;
    run.trace = probe.trace;
    return launcher.run(program, run);
  };
  return explain(launcher, graph, program, run_once, options);
}

}  // namespace launcher
