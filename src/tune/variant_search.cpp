#include "tune/variant_search.hpp"

#include <algorithm>
#include <limits>
#include <tuple>

namespace launcher::tune {
namespace {

// What a cold run may cost beyond a warm one: loading modules, touching memory.
constexpr double kColdStartUs = 20'000;
// A variant whose best run is this far behind needs no more.
constexpr double kClearlyBehind = 1.3;
// One stream is kept unless another way beats it by this.
constexpr double kWorthLeavingSerial = 1.01;
// Stored times are trusted once one of this many runs is this near to them, on either side.
constexpr int kMostChecks = 6;
constexpr double kNearFactor = 1.25;
constexpr double kNearUs = 10;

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

constexpr std::size_t index(Variant variant) { return static_cast<std::size_t>(variant); }

}  // namespace

double VariantSearch::score(Variant variant) const {
  const std::vector<double>& times_us = times_us_[index(variant)];
  if (times_us.empty()) return std::numeric_limits<double>::infinity();
  if (times_us.size() == 1) return times_us.front();
  std::array<double, kMostRuns> warm{};
  const auto count = static_cast<std::ptrdiff_t>(times_us.size() - 1);
  std::partial_sort_copy(times_us.begin() + 1, times_us.end(), warm.begin(), warm.begin() + count);
  return warm[(times_us.size() - 2) / 2];
}

bool VariantSearch::needs_runs(Variant variant, double best_us) const {
  const std::vector<double>& times_us = times_us_[index(variant)];
  if (times_us.empty()) return true;
  if (times_us.size() >= runs_wanted(best_us)) return false;
  // One hiccup must not end a trial, so a short one gets two warm runs.
  const double allowance_us = times_us.size() < 3 ? kColdStartUs : 0;
  return std::ranges::min(times_us) < (best_us * kClearlyBehind) + allowance_us;
}

VariantSearch::Choice VariantSearch::next(bool can_replay) const {
  std::optional<Choice>& choice = choices_[can_replay ? 1 : 0];
  if (!choice) choice = weigh(can_replay);
  return *choice;
}

VariantSearch::Choice VariantSearch::weigh(bool can_replay) const {
  if (!has_run_) return {Variant::kThreads, Purpose::kTrial};
  const auto is_open = [&](Variant variant) {
    return !ruled_out_[index(variant)] && (can_replay || mode_of(variant) != Mode::kReplay);
  };
  Variant best = Variant::kSerial;
  double best_us = score(best) / kWorthLeavingSerial;
  for (const Variant variant : plan::kAllVariants) {
    if (is_open(variant) && score(variant) < best_us) {
      std::tie(best, best_us) = std::pair(variant, score(variant));
    }
  }
  for (const Variant variant : plan::kAllVariants) {
    if (is_open(variant) && needs_runs(variant, best_us)) return {variant, Purpose::kTrial};
  }
  return {best, checks_left_ > 0 ? Purpose::kCheck : Purpose::kSettled};
}

void VariantSearch::report(Variant variant, double elapsed_us) {
  has_run_ = true;
  choices_ = {};
  std::vector<double>& times_us = times_us_[index(variant)];
  if (times_us.size() < kMostRuns) times_us.push_back(elapsed_us);
}

void VariantSearch::rule_out(VariantSet variants) {
  choices_ = {};
  ruled_out_ |= variants;
}

Variant VariantSearch::nearest(Variant variant) const {
  for (const Variant like : {variant, plan::variant_of(mode_of(variant)), Variant::kThreads}) {
    if (!ruled_out_[index(like)]) return like;
  }
  return Variant::kSerial;
}

std::vector<Trial> VariantSearch::trials() const {
  const Choice choice = next(true);
  std::vector<Trial> trials;
  for (const Variant variant : plan::kAllVariants) {
    const std::size_t runs = times_us_[index(variant)].size();
    if (ruled_out_[index(variant)] || runs == 0) continue;
    trials.push_back({.mode = mode_of(variant),
                      .description = std::string(kDescriptions[index(variant)]),
                      .runs = runs,
                      .elapsed_us = score(variant),
                      .chosen = choice.purpose == Purpose::kSettled && choice.variant == variant});
  }
  return trials;
}

void VariantSearch::recall(Times times_us) {
  times_us_ = std::move(times_us);
  has_run_ = true;
  doubt();
}

void VariantSearch::doubt() {
  checks_left_ = kMostChecks;
  choices_ = {};
}

bool VariantSearch::check(Variant variant, double elapsed_us) {
  if (checks_left_ == 0) return true;  // A run beside this one has decided it.
  choices_ = {};
  const double stored_us = score(variant);
  const bool is_near =
      std::max(stored_us, elapsed_us) <= (std::min(stored_us, elapsed_us) * kNearFactor) + kNearUs;
  checks_left_ = is_near ? 0 : checks_left_ - 1;
  return is_near || checks_left_ > 0;
}

void VariantSearch::forget() {
  times_us_ = {};
  checks_left_ = 0;
  choices_ = {};
}

}  // namespace launcher::tune
