#include "exec/tuner.hpp"

#include <algorithm>
#include <limits>

namespace launcher::exec {
namespace {

constexpr std::size_t kMostRuns = 8;
// What a cold run may cost beyond a warm one: loading modules, touching memory.
constexpr double kColdStartUs = 20'000;
// A variant whose best run is this far behind needs no more.
constexpr double kClearlyBehind = 1.3;
// One stream is kept unless another way beats it by this.
constexpr double kWorthLeavingSerial = 1.01;

constexpr std::array<std::string_view, kVariants> kDescriptions{
    "replay",
    "serial",
    "replay on one stream",
    "threads",
    "replay on streams chosen from measured times",
    "threads on streams chosen from measured times"};

// Short runs are noisier, and cheaper to repeat.
std::size_t runs_wanted(double best_us) {
  if (best_us < 2'000) return kMostRuns;
  return best_us < 50'000 ? 6 : 4;
}

}  // namespace

double Tuner::Record::score() const {
  if (times_us.empty()) return std::numeric_limits<double>::infinity();
  if (times_us.size() == 1) return times_us.front();
  std::array<double, kMostRuns> warm{};
  const auto count = static_cast<std::ptrdiff_t>(times_us.size() - 1);
  std::partial_sort_copy(times_us.begin() + 1, times_us.end(), warm.begin(), warm.begin() + count);
  return warm[(times_us.size() - 2) / 2];
}

bool Tuner::Record::needs_runs(double best_us) const {
  if (times_us.empty()) return true;
  if (times_us.size() >= runs_wanted(best_us)) return false;
  // One hiccup must not end a trial, so a short one gets two warm runs.
  const double allowance_us = times_us.size() < 3 ? kColdStartUs : 0;
  return std::ranges::min(times_us) < (best_us * kClearlyBehind) + allowance_us;
}

Tuner::Choice Tuner::next(bool can_replay) const {
  std::optional<Choice>& choice = choices_[can_replay ? 1 : 0];
  if (!choice) choice = weigh(can_replay);
  return *choice;
}

Tuner::Choice Tuner::weigh(bool can_replay) const {
  if (!has_run_) return {Variant::kThreads, false};
  const auto is_open = [&](std::size_t i) {
    return !records_[i].ruled_out &&
           (can_replay || mode_of(static_cast<Variant>(i)) != Mode::kReplay);
  };
  auto best = static_cast<std::size_t>(Variant::kSerial);
  double best_us = records_[best].score() / kWorthLeavingSerial;
  for (std::size_t i = 0; i < kVariants; ++i) {
    if (is_open(i) && records_[i].score() < best_us)
      std::tie(best, best_us) = std::pair(i, records_[i].score());
  }
  for (std::size_t i = 0; i < kVariants; ++i) {
    if (is_open(i) && records_[i].needs_runs(best_us)) return {static_cast<Variant>(i), false};
  }
  return {static_cast<Variant>(best), true};
}

void Tuner::report(Variant variant, double elapsed_us) {
  has_run_ = true;
  choices_ = {};
  auto& times_us = records_[static_cast<std::size_t>(variant)].times_us;
  if (times_us.size() < kMostRuns) times_us.push_back(elapsed_us);
}

void Tuner::rule_out(Variant variant) {
  choices_ = {};
  if (variant != Variant::kSerial) records_[static_cast<std::size_t>(variant)].ruled_out = true;
}

double Tuner::score(Variant variant) const {
  return records_[static_cast<std::size_t>(variant)].score();
}

std::vector<Trial> Tuner::trials() const {
  const Choice choice = next(true);
  std::vector<Trial> trials;
  for (std::size_t i = 0; i < kVariants; ++i) {
    const auto variant = static_cast<Variant>(i);
    if (records_[i].ruled_out || records_[i].times_us.empty()) continue;
    trials.push_back({.mode = mode_of(variant),
                      .description = std::string(kDescriptions[i]),
                      .runs = records_[i].times_us.size(),
                      .elapsed_us = records_[i].score(),
                      .chosen = choice.settled && choice.variant == variant});
  }
  return trials;
}

}  // namespace launcher::exec
