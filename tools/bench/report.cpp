#include "report.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstdio>

namespace bench {
namespace {

double time_once(const Contender& contender) {
  if (contender.before) contender.before();
  const auto start = std::chrono::steady_clock::now();
  contender.run();
  const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
  if (contender.after) contender.after();
  return took.count();
}

void print_target(const std::string& name, double figure, std::string_view relation, double target,
                  bool met) {
  fmt::print("  {:<6} {:<58} {:8.3f}  (target {} {})\n", met ? "met" : "MISSED", name, figure,
             relation, target);
  static_cast<void>(std::fflush(stdout));
}

}  // namespace

Timing summarize(std::vector<double> times_us) {
  std::ranges::sort(times_us);
  const std::size_t count = times_us.size();
  return {times_us[count / 2], times_us[count * 3 / 4] - times_us[count / 4]};
}

std::vector<Timing> race(const std::vector<Contender>& contenders, int runs) {
  const int turn = std::min(runs, 7);
  std::vector<std::vector<double>> times_us(contenders.size());
  for (int done = 0; done < runs; done += turn) {
    for (std::size_t i = 0; i < contenders.size(); ++i) {
      time_once(contenders[i]);
      for (int run = 0; run < turn; ++run) times_us[i].push_back(time_once(contenders[i]));
    }
  }
  std::vector<Timing> timings(contenders.size());
  std::ranges::transform(times_us, timings.begin(), summarize);
  return timings;
}

void heading(const std::string& text) { fmt::print("{}\n", text); }

void print_time(const std::string& name, Timing timing, std::size_t kernels) {
  fmt::print("         {:<44} {:10.1f} us  +-{:4.1f}%", name, timing.median,
             50 * timing.spread / timing.median);
  if (kernels != 0)
    fmt::print("  {:6.3f} us a kernel", timing.median / static_cast<double>(kernels));
  fmt::print("\n");
}

void at_most(const std::string& name, double figure, double target) {
  print_target(name, figure, "<=", target, figure <= target);
}

void at_least(const std::string& name, double figure, double target) {
  print_target(name, figure, ">=", target, figure >= target);
}

}  // namespace bench
