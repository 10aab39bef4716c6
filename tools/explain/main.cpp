// Checks explanations against cases whose answer is known, and task times against CUPTI.
#include <fmt/core.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "cases.hpp"
#include "task_times.hpp"

namespace launcher::check {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kUsage =
    "usage: launcher-explain-check DEVICE verdicts FOLDER        cases whose verdict is known\n"
    "       launcher-explain-check DEVICE reports FOLDER DAG...  each DAG's report and timeline\n"
    "       launcher-explain-check DEVICE times                  task times against CUPTI's\n";

void keep(const Explanation& explanation, const fs::path& folder, const std::string& name) {
  const Timeline& timeline = explanation.evidence.chosen.timeline;
  save_evidence(folder / (name + ".json"), explanation.evidence);
  save_text(folder / (name + ".txt"), report_text(explanation) + '\n' + timeline_text(timeline));
  save_text(folder / (name + ".svg"), timeline_svg(timeline));
}

// A check that throws has failed, and the others go on.
template <typename Check>
bool attempt(const std::string& name, const Check& check) {
  bool passed = false;
  try {
    passed = check();
  } catch (const std::exception& error) {
    fmt::print("FAIL {}: {}\n", name, error.what());
  }
  std::fflush(stdout);
  return passed;
}

bool check_case(Launcher& launcher, const Case& entry, const fs::path& folder) {
  Graph graph = entry.build();
  graph.set_name(entry.name);
  const Explanation result =
      explain(launcher, graph, {.run = {.mode = entry.mode}, .patience = std::chrono::seconds(4)});

  std::string found;
  for (const Finding& finding : result.findings)
    found += fmt::format(" {}", to_string(finding.code));
  std::string expected(entry.verdict ? to_string(*entry.verdict) : "any");
  if (entry.finding) expected += fmt::format("+{}", to_string(*entry.finding));
  const bool passed = entry.verdict.value_or(result.verdict) == result.verdict &&
                      (!entry.finding ||
                       std::ranges::count(result.findings, *entry.finding, &Finding::code) != 0) &&
                      (entry.verdict != Cause::kComputeSaturated || result.best_speedup < 1.15);
  fmt::print("{:<4} {:<34} {:5.2f}x  expected {}, found{}\n", passed ? "ok" : "FAIL", entry.name,
             result.speedup_over_serial, expected, found);
  // tests/explain reads what is expected from the name.
  keep(result, folder, fmt::format("{}.{}", entry.name, expected));
  return passed;
}

bool report(Launcher& launcher, const fs::path& dag, const fs::path& folder) {
  const Explanation result = explain(launcher, load_dag(dag));
  fmt::print("{:<39} {:5.2f}x  {}\n", dag.stem().string(), result.speedup_over_serial,
             to_string(result.verdict));
  keep(result, folder, dag.stem().string());
  return true;
}

int run(std::span<char*> arguments) {
  const std::size_t count = arguments.size();
  const std::string part = count < 2 ? "" : arguments[1];
  const bool understood = (part == "times" && count == 2) || (part == "verdicts" && count == 3) ||
                          (part == "reports" && count > 3);
  if (!understood) {
    fmt::print(stderr, "{}", kUsage);
    return 2;
  }
  ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*replace=*/0);
  Launcher launcher({.device = arguments[0]});
  fmt::print("{}\n", launcher.device().description);
  if (part == "times") {
    if (launcher.device().kind == DeviceKind::kCuda) return compare_task_times(launcher) ? 0 : 1;
    fmt::print("skipped: CUPTI needs a GPU\n");
    return 0;
  }

  const fs::path folder = arguments[2];
  fs::create_directories(folder);
  bool passed = true;
  for (const char* dag : arguments.subspan(3)) {
    passed = attempt(dag, [&] { return report(launcher, dag, folder); }) && passed;
  }
  if (part == "verdicts") {
    for (const Case& entry : cases_for(launcher.device())) {
      passed = attempt(entry.name, [&] { return check_case(launcher, entry, folder); }) && passed;
    }
  }
  return passed ? 0 : 1;
}

}  // namespace
}  // namespace launcher::check

int main(int argc, char** argv) {
  try {
    return launcher::check::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    fmt::print(stderr, "launcher-explain-check: {}\n", error.what());
    return 1;
  }
}
