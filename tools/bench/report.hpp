#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <vector>

namespace bench {

/// One way of doing the work. Only `run` is timed.
struct Contender {
  std::function<void()> run;
  std::function<void()> before;
  /// Throws if the result is wrong.
  std::function<void()> after;
};

/// Microseconds.
struct Timing {
  double median = 0;
  /// The distance between the quartiles.
  double spread = 0;
};

Timing summarize(std::vector<double> times_us);

/// Times the contenders in turns of a few runs each, so that drift falls on all alike. The first
/// run of every turn is not counted. Each gets `runs` counted runs, rounded up to whole turns.
std::vector<Timing> race(const std::vector<Contender>& contenders, int runs);

void heading(const std::string& text);
void print_time(const std::string& name, Timing timing, std::size_t kernels = 0);
/// Each prints a figure beside its target, and whether it is met.
void at_most(const std::string& name, double figure, double target);
void at_least(const std::string& name, double figure, double target);

}  // namespace bench
