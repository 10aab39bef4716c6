// Repeated work: replay and auto, against CUDA graphs built by hand.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "sections.hpp"
#include "systems.hpp"

namespace bench {
namespace {

using launcher::Graph;
using launcher::Launcher;
using launcher::Mode;

// Times the three fixed modes, then auto, then `others`; prints the first four and judges auto.
std::vector<Timing> race_modes(const std::string& name, Launcher& launcher, const Graph& graph,
                               const std::function<Contender(Runner)>& checked, int runs,
                               const std::vector<Contender>& others = {}) {
  std::string chosen;
  std::vector<Contender> contenders;
  for (const Mode mode : {Mode::kSerial, Mode::kThreads, Mode::kReplay}) {
    contenders.push_back(checked(launcher_in(mode, launcher, graph)));
  }
  contenders.push_back(checked(launcher_settled(launcher, graph, chosen)));
  contenders.insert(contenders.end(), others.begin(), others.end());
  auto times = race(contenders, runs);
  fmt::print("  {}: serial {:.1f}, threads {:.1f}, replay {:.1f} us\n", name, times[0].median,
             times[1].median, times[2].median);
  print_time(chosen, times[3], graph.task_count());
  const double best = std::min({times[0].median, times[1].median, times[2].median});
  at_most("auto over the best fixed mode", times[3].median / best, 1.05);
  at_most("auto over serial", times[3].median / times[0].median, 1.03);
  return times;
}

void race_by_hand(const std::string& name, Launcher& launcher, const Workload& workload) {
  const auto checked = [&](Runner run) { return workload.contender(std::move(run)); };
  const auto times =
      race_modes(name, launcher, to_graph(workload), checked, 35,
                 {checked(graph_of_nodes(workload)), checked(graph_of_streams(workload))});
  fmt::print("         by hand: nodes {:.1f}, captured {:.1f} us\n", times[4].median,
             times[5].median);
  at_most("auto over the better hand-built graph",
          times[3].median / std::min(times[4].median, times[5].median), 1.05);
}

}  // namespace

void repeated() {
  heading("Repeated work, opaque kernels");
  Launcher launcher({.device = "cuda:0", .threads = 8, .store_choices = false});
  race_by_hand("1 chain of 256", launcher, Workload::chains(1, 256));
  for (const Workload& workload : Workload::all_shapes(256))
    race_by_hand(workload.name, launcher, workload);
  Workload slow = Workload::chains(8, 1);
  slow.set_kernel(1'000'000, 1);
  race_by_hand("8 kernels of 1 ms", launcher, slow);
}

void builtins() {
  heading("Repeated work, built-in operations");
  Launcher launcher({.device = "cuda:0", .threads = 8, .store_choices = false});
  for (const std::size_t width : {1, 2, 4}) {
    // The same values as the plain kernels give, reached by adding.
    const Workload plain = Workload::chains(width, 256);
    Graph graph;
    for (std::size_t chain = 0; chain < width; ++chain) {
      const launcher::BufferId x = graph.wrap(plain.cell(chain), {kCellFloats});
      for (int step = 0; step < 256; ++step) {
        const double increment = static_cast<double>(chain + 1) * std::pow(0.999, step);
        graph.add_op({.op = "add", .in = {x, increment}, .out = {x}});
      }
    }
    const auto checked = [&](Runner run) { return plain.contender(std::move(run)); };
    const auto times =
        race_modes(plain.name, launcher, graph, checked, 49,
                   {checked(graph_of_nodes(plain)), checked(graph_of_streams(plain))});
    const Timing by_hand = times[4].median < times[5].median ? times[4] : times[5];
    print_time("hand-built graph of plain launches", by_hand, plain.nodes.size());
    at_least("rate over the hand-built graph", by_hand.median / times[3].median, 1.4);
  }
}

void dag_files(const std::vector<std::string>& files) {
  heading("DAG files (whole calls, unfused, without reading outputs)");
  for (const std::string& file : files) {
    Launcher launcher({.device = "cuda:0", .threads = 8, .store_choices = false});
    const Graph graph = launcher::load_dag(file);
    const launcher::JobResult reference = launcher.run(graph, {.mode = Mode::kSerial});
    const bool is_long = launcher.run(graph, {.mode = Mode::kSerial}).elapsed.count() > 50'000;
    race_modes(
        std::filesystem::path(file).stem(), launcher, graph,
        [](Runner run) { return Contender{std::move(run)}; }, is_long ? 3 : 49);
    for (const Mode mode : {Mode::kThreads, Mode::kReplay, Mode::kAuto}) {
      const launcher::JobResult result =
          launcher.run(graph, {.mode = mode, .fusion = launcher::Fusion::kOff});
      for (const launcher::NamedArray& output : result.outputs) {
        if (std::ranges::equal(output.array.bytes(), reference.output(output.name).bytes()))
          continue;
        throw std::runtime_error(fmt::format("{}: {} differs from serial", file, to_string(mode)));
      }
    }
  }
}

}  // namespace bench
