// Against Taskflow and CUDASTF.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "sections.hpp"
#include "systems.hpp"

namespace bench {
namespace {

using launcher::Launcher;

constexpr std::array kSystems{"launcher, first run", "CUDASTF",
                              "Taskflow, first run", "launcher, repeated",
                              "Taskflow, repeated",  "CUDA graph by hand"};
constexpr std::array kKernelsUs{0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0};
using Curve = std::array<double, kKernelsUs.size()>;

// A graph of lambdas is new to the plan cache each time that it is built.
Runner launcher_first_run(Launcher& launcher, const Workload& workload) {
  return [&] { launcher.run(to_graph(workload), {.fusion = launcher::Fusion::kOff}); };
}

// Where the curve last rises through a half, between the measured points on a log scale.
double half_way_us(const Curve& busy) {
  if (busy.back() < 0.5) return INFINITY;
  std::size_t above = busy.size() - 1;
  while (above > 0 && busy[above - 1] >= 0.5) --above;
  if (above == 0) return kKernelsUs[0];
  return kKernelsUs[above - 1] *
         std::exp2((0.5 - busy[above - 1]) / (busy[above] - busy[above - 1]));
}

}  // namespace

void first_run() {
  heading("The first run of a new DAG in a warm process, building and planning included");
  Launcher launcher({.device = "cuda:0", .threads = 8, .store_choices = false});
  const Workload workload = Workload::chains(8, 256);
  const auto times = race({workload.contender(launcher_first_run(launcher, workload)),
                           workload.contender(cudastf_streams(workload)),
                           workload.contender(taskflow_first_run(workload))},
                          35);
  if (launcher.status().plans_reused != 0)
    throw std::runtime_error("a first run found a cached plan");
  for (std::size_t i = 0; i < times.size(); ++i)
    print_time(kSystems[i], times[i], workload.nodes.size());
  at_least("rate over the faster peer",
           std::min(times[1].median, times[2].median) / times[0].median, 2.5);
}

void granularity() {
  heading("How busy the GPU is kept: the longest path's kernel time over the time taken");
  fmt::print("shape;system;half as busy as ideal at (us)");
  for (const double kernel_us : kKernelsUs) fmt::print(";{}", kernel_us);
  fmt::print("\n");
  Launcher launcher({.device = "cuda:0", .threads = 8, .store_choices = false});
  for (Workload& workload : Workload::all_shapes(64)) {
    std::array<Curve, kSystems.size()> busy{};
    for (std::size_t k = 0; k < kKernelsUs.size(); ++k) {
      workload.set_kernel(static_cast<unsigned>(kKernelsUs[k] * 1000));
      std::string chosen;
      std::vector<Contender> contenders;
      for (Runner run :
           {launcher_first_run(launcher, workload), cudastf_streams(workload),
            taskflow_first_run(workload), launcher_settled(launcher, to_graph(workload), chosen),
            taskflow_replay(workload), graph_of_nodes(workload), graph_of_streams(workload)}) {
        contenders.push_back(workload.contender(std::move(run)));
      }
      const auto times = race(contenders, 5);
      const double ideal_us = kKernelsUs[k] * static_cast<double>(workload.depth());
      for (std::size_t i = 0; i < times.size(); ++i) {
        double& point = busy[std::min(i, busy.size() - 1)][k];  // The better graph by hand counts.
        point = std::max(point, ideal_us / times[i].median);
      }
    }
    for (std::size_t i = 0; i < busy.size(); ++i) {
      fmt::print("{};{};{:.1f}", workload.name, kSystems[i], half_way_us(busy[i]));
      for (const double point : busy[i]) fmt::print(";{:.3f}", point);
      fmt::print("\n");
    }
  }
}

}  // namespace bench
