// Measures the daemon against its targets, and soaks it. It exits with 1 if a result is wrong.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <future>
#include <stdexcept>

#include "tools/soak/rig.hpp"

namespace soak {
namespace {

struct Option {
  std::string_view name;
  double Sizes::* size;
  std::string_view help;
};
constexpr auto kOptions = std::to_array<Option>({
    {"--runs", &Sizes::runs, "round trips of the one-kernel job, and a tenth of the long one"},
    {"--seconds", &Sizes::seconds, "of the other client's kernel, and a quarter for each rate"},
    {"--kernels", &Sizes::kernels, "in the long job"},
    {"--other-tasks", &Sizes::other_tasks, "in the other client's DAG"},
    {"--soak-jobs", &Sizes::soak_jobs, "of the soak's living clients"},
    {"--soak-clients", &Sizes::soak_clients, "at once; an eighth are killed again and again"},
    {"--soak-seconds", &Sizes::soak_seconds, "after which the soak ends with fewer jobs"},
    {"--seed", &Sizes::seed, "of the soak"},
    {"--patience", &Sizes::patience, "seconds by which a case may overrun before it fails"},
});

struct Case {
  std::string_view name;
  void (*run)(const Rig&);
};
constexpr auto kCases = std::to_array<Case>({{"one-kernel", one_kernel},
                                             {"many-kernels", many_kernels},
                                             {"many-clients", many_clients},
                                             {"beside", beside_another},
                                             {"soak", long_run},
                                             {"fault", after_a_fault},
                                             {"timeout", after_a_timeout}});

void print_usage() {
  fmt::print("usage: launcher-soak [--device auto|cpu|cuda:N] [OPTION N]... [CASE]...\n");
  for (const Option& option : kOptions) {
    fmt::print("  {:<15} {:<8} {}\n", option.name, Sizes{}.*option.size, option.help);
  }
  fmt::print("cases:");
  for (const Case& each : kCases) fmt::print(" {}", each.name);
  fmt::print("\n");
}

double number_in(const std::string& text) {
  constexpr double kMost = 1e9;
  double number = 0;
  const char* end = text.data() + text.size();
  if (std::from_chars(text.data(), end, number).ptr == end && number > 0 && number <= kMost) {
    return number;
  }
  throw std::runtime_error(fmt::format("\"{}\" is not a number above 0 and up to 1e9", text));
}

/// A case that hangs loses its serving process, and so its connections; the next gets a new one.
bool passes(const Case& chosen, const Rig& rig) {
  try {
    const auto serving = static_cast<pid_t>(rig.status().integer("serving_pid"));
    const Sizes& sizes = rig.sizes();
    const Seconds limit(sizes.patience + 2 * sizes.seconds +
                        (chosen.run == long_run ? sizes.soak_seconds : 0));
    std::future<void> ended = std::async(std::launch::async, chosen.run, std::cref(rig));
    if (ended.wait_for(limit) == std::future_status::timeout) {
      fmt::print("  {} has overrun\n", chosen.name);
      if (rig.status().integer("serving_pid") == serving) ::kill(serving, SIGKILL);
    }
    ended.get();
    return true;
  } catch (const std::exception& error) {
    fmt::print("  FAILED {}: {}\n", chosen.name, error.what());
    return false;
  }
}

int run(const std::vector<std::string>& words) {
  if (words.size() == 3 && words[0] == "--victim") {
    run_victim(words[1], static_cast<unsigned>(std::stoul(words[2])));
    return 0;
  }
  Sizes sizes;
  std::string device = "auto";
  std::vector<Case> cases;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const auto* option = std::ranges::find(kOptions, words[i], &Option::name);
    const auto* named = std::ranges::find(kCases, words[i], &Case::name);
    if (named != kCases.end()) {
      cases.push_back(*named);
    } else if (i + 1 < words.size() && option != kOptions.end()) {
      sizes.*option->size = number_in(words[++i]);
    } else if (i + 1 < words.size() && words[i] == "--device") {
      device = words[++i];
    } else {
      print_usage();
      return words[i] == "--help" ? 0 : 2;
    }
  }
  if (cases.empty()) cases.assign(kCases.begin(), kCases.end());

  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  // As in the daemon, so that the baselines have the same queues.
  ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*replace=*/0);
  const Rig rig(device, sizes);
  const Event status = rig.status();
  fmt::print("device {} ({})\n", status.text("device"), status.text("device_description"));
  int failures = 0;
  for (const Case& chosen : cases) failures += passes(chosen, rig) ? 0 : 1;
  return failures == 0 ? 0 : 1;
}

}  // namespace
}  // namespace soak

int main(int argc, char** argv) {
  try {
    return soak::run({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "launcher-soak: %s\n", error.what());
    return 2;
  }
}
