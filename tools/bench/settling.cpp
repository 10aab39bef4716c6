// How soon a process reaches its settled speed, without and with an earlier one's stored choice.
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "child.hpp"
#include "report.hpp"
#include "sections.hpp"

namespace bench {
namespace {

struct Run {
  double elapsed_us = 0;
  double age_ms = 0;
  bool settled = false;
  std::string way;
};

// Four towers of 32 layers. Each layer is a product and `pointwise` further tasks.
void write_towers(const std::string& file, int pointwise) {
  std::ofstream out(file);
  out << R"({"buffers": {"w": {"shape": [32, 32], "random": 9})";
  for (int i = 0; i < 4; ++i)
    out << fmt::format(R"(, "t{0}": {{"shape": [8, 32], "random": {0}}})", i);
  out << R"(}, "tasks": [)";
  for (int i = 0; i < 4 * 32; ++i) {
    out << fmt::format(R"({}{{"op": "matmul", "in": ["t{}", "w"], "out": "t{}"}})",
                       i > 0 ? "," : "", i, i + 4);
    for (int step = 0; step < pointwise; ++step) {
      out << fmt::format(R"(, {{"op": "tanh", "in": ["t{0}"], "out": "t{0}"}})", i + 4);
    }
  }
  out << "]}\n";
}

struct Outcome {
  /// The first run that goes the settled way and is within 10% of its time.
  std::ptrdiff_t fast_run = 0;
  double settled_us = 0;
};

Outcome run_process(const char* name, const std::string& file) {
  run_child("-settle", file);
  std::vector<Run> runs;
  std::vector<double> settled_us;
  std::ifstream in(file + ".runs");
  for (Run run; in >> run.elapsed_us >> run.age_ms >> run.settled >> run.way;) {
    runs.push_back(run);
    if (run.settled) settled_us.push_back(run.elapsed_us);
  }
  const double median_us = summarize(settled_us).median;
  const auto settled = std::ranges::find(runs, true, &Run::settled);
  // Not before the last run that went another way, which may have been a slower trial.
  const auto stretch =
      std::find_if(std::make_reverse_iterator(settled), runs.rend(), [&](const Run& run) {
        return run.way != runs.back().way;
      }).base();
  const auto fast = std::find_if(stretch, runs.end(),
                                 [&](const Run& run) { return run.elapsed_us <= 1.1 * median_us; });
  fmt::print("         {}: {}, {:.1f} us, from run {} ({:.0f} ms); settled at run {}\n", name,
             runs.back().way, median_us, fast - runs.begin() + 1, fast->age_ms,
             settled - runs.begin() + 1);
  return {fast - runs.begin() + 1, median_us};
}

}  // namespace

void settling() {
  heading("Settling, in a first process with an empty cache and in a second");
  for (const int pointwise : {0, 3}) {
    const std::string folder = make_folder();
    const std::string file = folder + "/towers.json";
    write_towers(file, pointwise);
    fmt::print("  4 towers of 32 products, each with {} pointwise tasks\n", pointwise);
    const Outcome first = run_process("first", file);
    const Outcome second = run_process("second", file);
    at_most("runs until the second has its settled speed", static_cast<double>(second.fast_run), 5);
    at_most("its settled time over the first's", second.settled_us / first.settled_us, 1.05);
    std::filesystem::remove_all(folder);
  }
}

}  // namespace bench
