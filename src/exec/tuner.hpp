#pragma once

#include <array>
#include <optional>
#include <vector>

#include "exec/schedule.hpp"
#include "launcher/launcher.hpp"

namespace launcher::exec {

/// `auto`: chooses how each run of a plan goes, from the times of its earlier runs. The first run
/// takes kThreads. Then each variant gets a few runs in a row, fewer if it is clearly behind, and
/// the fastest is kept. Not thread-safe.
class Tuner {
 public:
  struct Choice {
    Variant variant = Variant::kThreads;
    bool settled = false;
  };

  /// A run that cannot be replayed, because its addresses are new, passes false.
  [[nodiscard]] Choice next(bool can_replay) const;
  void report(Variant variant, double elapsed_us);
  /// For a variant that cannot work, or is the same as another. kSerial always stays.
  void rule_out(Variant variant);
  /// The time to expect of a variant; infinite if it has not run.
  [[nodiscard]] double score(Variant variant) const;
  /// The variants that have run and could be chosen.
  [[nodiscard]] std::vector<Trial> trials() const;

 private:
  struct Record {
    bool ruled_out = false;
    // The first is a cold run. At most kMostRuns are kept.
    std::vector<double> times_us;

    [[nodiscard]] double score() const;
    [[nodiscard]] bool needs_runs(double best_us) const;
  };

  [[nodiscard]] Choice weigh(bool can_replay) const;

  std::array<Record, kVariants> records_;
  // By `can_replay`. Good until the next report() or rule_out().
  mutable std::array<std::optional<Choice>, 2> choices_;
  bool has_run_ = false;
};

}  // namespace launcher::exec
