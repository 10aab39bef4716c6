// Runs one DAG under `auto` for launcher-bench, until it has settled and some more, and writes a
// line for each run to DAG.runs. Its cache is the DAG's folder.
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <launcher/launcher.hpp>

int main(int count, char** words) {
  if (count != 2) return 2;
  const std::filesystem::path file = words[1];
  setenv("LAUNCHER_CACHE_DIR", file.parent_path().c_str(), 1);
  launcher::Launcher launcher;
  const launcher::Program program = launcher.prepare(launcher::load_dag(file));
  std::ofstream runs(file.string() + ".runs");
  const auto start = std::chrono::steady_clock::now();
  for (int settled = 0; settled < 50;) {
    const launcher::JobResult result = launcher.run(program, {.read_outputs = false});
    const std::chrono::duration<double, std::milli> age = std::chrono::steady_clock::now() - start;
    if (age > std::chrono::seconds(30)) return 1;
    runs << result.elapsed.count() << ' ' << age.count() << ' ' << result.settled << ' '
         << to_string(result.mode) << (result.fused ? ",fused" : "") << '\n';
    settled += result.settled ? 1 : 0;
  }
}
