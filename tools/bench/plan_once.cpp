// Reads and plans one DAG for launcher-bench, and writes the cost to DAG.cost. It is a program of
// its own, so that the libraries of the baselines do not count towards its memory.
#include <chrono>
#include <fstream>
#include <launcher/launcher.hpp>

namespace {

double peak_mb() {
  std::ifstream status("/proc/self/status");
  double kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kibibytes;
  }
  return kibibytes * 1024 / 1e6;
}

}  // namespace

int main(int count, char** words) {
  if (count != 2) return 2;
  const std::string file = words[1];
  const double start_mb = peak_mb();
  const auto start = std::chrono::steady_clock::now();
  const launcher::Graph graph = launcher::load_dag(file);
  const launcher::PlanSummary plan = describe_plan(graph);
  const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
  std::ofstream(file + ".cost") << took.count() << ' ' << peak_mb() << ' ' << start_mb << ' '
                                << plan.tasks.size();
}
