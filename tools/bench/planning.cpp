// Reading and planning large DAG files, each time in a process of its own.
#include <fmt/core.h>

#include <array>
#include <filesystem>
#include <fstream>
#include <stdexcept>

#include "child.hpp"
#include "report.hpp"
#include "sections.hpp"

namespace bench {
namespace {

struct Cost {
  double time_us = 0;
  double peak_mb = 0;
  double start_mb = 0;
  std::size_t tasks = 0;
};

void write_dag(const std::string& file, std::string_view shape, std::size_t tasks) {
  std::ofstream out(file);
  out << R"({"buffers": {"b0": {"shape": [16]})";
  if (shape == "wide") {
    for (std::size_t i = 1; i <= tasks; ++i)
      out << fmt::format(",\n\"x{}\": {{\"shape\": [16]}}", i);
  }
  out << "}, \"tasks\": [\n";
  for (std::size_t i = 1; i <= tasks; ++i) {
    std::string input = "b0";
    if (shape == "deep") input = fmt::format("b{}", i - 1);
    if (shape == "wide") input = fmt::format("x{}", i);
    out << fmt::format(R"({{"id": "t{0}", "op": "tanh", "in": ["{1}"], "out": "b{0}"}}{2})", i,
                       input, i < tasks ? ",\n" : "]}\n");
  }
}

Cost plan_in_child(const std::string& file) {
  run_child("-plan", file);
  Cost cost;
  if (!(std::ifstream(file + ".cost") >> cost.time_us >> cost.peak_mb >> cost.start_mb >>
        cost.tasks)) {
    throw std::runtime_error("the child process gave no figures");
  }
  return cost;
}

// The two sizes take turns, so that drift falls on both alike.
std::array<Cost, 2> measure(const std::string& folder, std::string_view shape) {
  constexpr std::array<std::size_t, 2> kTasks{10'000, 100'000};
  const auto file = [&](std::size_t i) { return fmt::format("{}/{}.json", folder, i); };
  std::array<Cost, 2> costs;
  std::array<std::vector<double>, 2> times_us;
  for (std::size_t turn = 0; turn < 18; ++turn) {
    const std::size_t i = turn % 2;
    if (turn < 2) write_dag(file(i), shape, kTasks[i]);
    costs[i] = plan_in_child(file(i));
    if (costs[i].tasks != kTasks[i]) throw std::runtime_error("the plan has the wrong size");
    times_us[i].push_back(costs[i].time_us);
  }
  for (std::size_t i = 0; i < costs.size(); ++i) {
    const Timing timing = summarize(times_us[i]);
    print_time(fmt::format("{}, {} tasks, {:.0f} + {:.0f} MB", shape, kTasks[i], costs[i].start_mb,
                           costs[i].peak_mb - costs[i].start_mb),
               timing);
    costs[i].time_us = timing.median;
  }
  return costs;
}

}  // namespace

void planning() {
  heading("Reading and planning (memory: at start + added)");
  const std::string folder = make_folder();
  for (const std::string shape : {"deep", "wide", "one buffer"}) {
    const auto [small, large] = measure(folder, shape);
    at_most(shape + ": time, 100,000 over 10,000", large.time_us / small.time_us, 12);
    at_most(shape + ": added memory, 100,000 over 10,000",
            (large.peak_mb - large.start_mb) / (small.peak_mb - small.start_mb), 12);
    at_most(shape + ": the process's peak, MB", large.peak_mb, 200);
  }
  std::filesystem::remove_all(folder);
}

}  // namespace bench
