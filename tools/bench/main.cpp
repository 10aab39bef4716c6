// launcher-bench [SECTION | DAG.json]...: the figures of docs/performance.md.
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <exception>
#include <launcher/launcher.hpp>

#include "sections.hpp"

namespace {

struct Section {
  std::string_view name;
  void (*run)();
};

std::vector<Section> all_sections() {
  std::vector<Section> sections{{"planning", bench::planning}, {"settling", bench::settling}};
#if LAUNCHER_HAS_CUDA
  sections.insert(sections.end(), {{"launching", bench::launching},
                                   {"bandwidth", bench::bandwidth},
                                   {"repeated", bench::repeated},
                                   {"builtins", bench::builtins},
                                   {"fusion", bench::fusion},
                                   {"loops", bench::loops},
                                   {"transfers", bench::transfers},
                                   {"memory", bench::chain_memory}});
#endif
#ifdef LAUNCHER_HAS_PEERS
  sections.insert(sections.end(),
                  {{"first-run", bench::first_run}, {"granularity", bench::granularity}});
#endif
  return sections;
}

int run(const std::vector<std::string>& words) {
  const std::vector<Section> sections = all_sections();
  std::vector<Section> chosen = words.empty() ? sections : std::vector<Section>();
  std::vector<std::string> files;
  for (const std::string& word : words) {
    const auto found = std::ranges::find(sections, word, &Section::name);
    if (found != sections.end()) {
      chosen.push_back(*found);
    } else if (LAUNCHER_HAS_CUDA != 0 && word.ends_with(".json")) {
      files.push_back(word);
    } else {
      fmt::print(stderr, "usage: launcher-bench [SECTION | DAG.json]...\nthis build's sections:");
      for (const Section& section : sections) fmt::print(stderr, " {}", section.name);
      fmt::print(stderr, "\n");
      return 2;
    }
  }
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", 0);  // For every contender alike.
  fmt::print("launcher {} on {}\n", launcher::version(), launcher::Launcher().device().description);
  for (const Section& section : chosen) section.run();
#if LAUNCHER_HAS_CUDA
  if (!files.empty()) bench::dag_files(files);
#endif
  return 0;
}

}  // namespace

int main(int count, char** words) {
  try {
    return run({words + 1, words + count});
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "launcher-bench: %s\n", error.what()));
    return 1;
  }
}
