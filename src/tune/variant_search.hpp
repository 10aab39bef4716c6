#pragma once

#include <array>
#include <bitset>
#include <optional>
#include <vector>

#include "launcher/launcher.hpp"
#include "plan/schedule.hpp"

namespace launcher::tune {

using plan::kVariants;
using plan::Variant;

using VariantSet = std::bitset<kVariants>;
/// By variant: the time of each run in microseconds, of which the first was cold.
using Times = std::array<std::vector<double>, kVariants>;
inline constexpr std::size_t kMostRuns = 8;

/// Why a run goes the way that it does.
enum class Purpose : std::uint8_t {
  kSettled,
  kTrial,  ///< Its time is wanted.
  kCheck,  ///< It is the fastest by earlier times, and its own is to bear those out.
};

/// Finds the fastest variant for one form of a graph. The first run takes kThreads. Then each
/// variant gets a few runs in a row, fewer if it is clearly behind. Not thread-safe.
class VariantSearch {
 public:
  struct Choice {
    Variant variant = Variant::kThreads;
    Purpose purpose = Purpose::kTrial;
  };

  /// A run that cannot be replayed, because its addresses are new, passes false.
  [[nodiscard]] Choice next(bool can_replay) const;
  void report(Variant variant, double elapsed_us);
  /// For variants that cannot work, or are the same as another. If none is left, it is kSerial.
  void rule_out(VariantSet variants);

  /// The variant, or the most like it of those that are not ruled out.
  [[nodiscard]] Variant nearest(Variant variant) const;
  /// The time to expect of a variant; infinite if it has not run.
  [[nodiscard]] double score(Variant variant) const;
  /// Whether more runs could show it to be faster than `best_us`.
  [[nodiscard]] bool needs_runs(Variant variant, double best_us) const;
  /// The variants that have run and could be chosen.
  [[nodiscard]] std::vector<Trial> trials() const;

  [[nodiscard]] const Times& times() const noexcept { return times_us_; }
  /// Takes another process's times in place of its own. They are checked before they are trusted.
  void recall(Times times_us);
  /// Has its own times checked in the same way.
  void doubt();
  /// Takes the time of a kCheck run. False once several have not matched.
  bool check(Variant variant, double elapsed_us);
  void forget();

 private:
  [[nodiscard]] Choice weigh(bool can_replay) const;

  Times times_us_;
  VariantSet ruled_out_;
  bool has_run_ = false;
  int checks_left_ = 0;  // None once the times are trusted.
  // By `can_replay`. Good until the next change.
  mutable std::array<std::optional<Choice>, 2> choices_;
};

}  // namespace launcher::tune
