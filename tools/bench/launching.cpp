// Launching from threads, against raw CUDA calls.
#include <fmt/core.h>

#include <deque>
#include <thread>

#include "sections.hpp"
#include "systems.hpp"

namespace bench {
namespace {

using launcher::Graph;
using launcher::Launcher;
using launcher::Mode;

void tiny_kernels() {
  const Workload eight = Workload::chains(8, 256);
  const Graph graph = to_graph(eight);
  const std::vector<int> worker_counts{1, 2, 4, 8};
  std::deque<Launcher> launchers;
  std::vector<Contender> contenders{eight.contender(raw_loop(eight))};
  for (const int workers : worker_counts) {
    Launcher& launcher = launchers.emplace_back(launcher::LauncherOptions{"cuda:0", workers});
    contenders.push_back(eight.contender(launcher_in(Mode::kThreads, launcher, graph)));
  }
  const std::vector<Timing> times = race(contenders, 49);
  print_time("8 chains of 256, one raw thread", times[0], 2048);
  for (std::size_t i = 0; i < worker_counts.size(); ++i) {
    print_time(fmt::format("threads, {} workers: {:.2f}x", worker_counts[i],
                           times[0].median / times[i + 1].median),
               times[i + 1], 2048);
  }
  at_least("8 chains: rate over one raw thread", times[0].median / times.back().median, 2.0);
}

void one_chain(Launcher& launcher) {
  const Workload one = Workload::chains(1, 256);
  const launcher::Program program = launcher.prepare(to_graph(one));
  const auto submit = [&] { launcher.submit(program, {.mode = Mode::kThreads}).wait(); };
  const auto times = race(
      {one.contender(raw_loop(one)),
       one.contender(launcher_in(Mode::kThreads, launcher, to_graph(one))), one.contender(submit)},
      98);
  print_time("1 chain of 256, raw loop", times[0], 256);
  print_time("threads, run()", times[1], 256);
  print_time("threads, submit() and wait()", times[2], 256);
  at_most("1 chain: run() over the raw loop", times[1].median / times[0].median, 1.1);
  at_most("1 chain: submit() over the raw loop", times[2].median / times[0].median, 1.1);
}

Contender after_idling(Contender contender) {
  contender.before = [clear = contender.before] {
    clear();
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  };
  return contender;
}

// Each node as a job of its own.
Runner as_jobs(Launcher& launcher, const Workload& workload, bool replayable) {
  std::vector<launcher::Program> programs;
  for (const Node& node : workload.nodes) {
    Graph graph;
    graph.add_task({.traits = {.replayable = replayable}},
                   [&](const launcher::TaskContext& task) { workload.launch(node, task.stream); });
    programs.push_back(launcher.prepare(graph));
  }
  return [&launcher, programs] {
    std::vector<launcher::Job> jobs;
    jobs.reserve(programs.size());
    for (const auto& program : programs)
      jobs.push_back(launcher.submit(program, {.mode = Mode::kThreads}));
    for (const auto& job : jobs) job.wait();
  };
}

void long_kernels(Launcher& launcher) {
  Workload one = Workload::chains(1, 1);
  Workload eight = Workload::chains(8, 1);
  one.set_kernel(1'000'000, 1);
  eight.set_kernel(1'000'000, 1);
  const auto times =
      race({one.contender(raw_loop(one)), after_idling(eight.contender(raw_loop(eight))),
            after_idling(eight.contender(launcher_in(Mode::kThreads, launcher, to_graph(eight)))),
            after_idling(eight.contender(as_jobs(launcher, eight, true))),
            after_idling(eight.contender(as_jobs(launcher, eight, false)))},
           42);
  print_time("one 1 ms kernel, raw", times[0]);
  print_time("after 5 ms idle: 8 raw, on 8 streams", times[1]);
  print_time("8 in one job", times[2]);
  print_time("8 jobs, declared replayable", times[3]);
  print_time("8 jobs, not so declared", times[4]);
  at_most("8 long kernels over one", times[2].median / times[0].median, 1.2);
  at_most("8 jobs over one kernel, declared replayable", times[3].median / times[0].median, 1.2);
  at_most("8 jobs over one kernel, not so declared", times[4].median / times[0].median, 1.2);
}

}  // namespace

void launching() {
  heading("Launching from threads");
  tiny_kernels();
  Launcher launcher({.device = "cuda:0", .threads = 8});
  one_chain(launcher);
  long_kernels(launcher);
}

}  // namespace bench
