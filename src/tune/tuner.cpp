#include "tune/tuner.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace launcher::tune {
namespace {

// A form that is this far behind in the other's best variant is not tried in the rest.
constexpr double kOutOfReach = 1.1;

}  // namespace

Tuner::Tuner(VariantSet ruled_out) { add_form(kAsWritten, kAsWritten, ruled_out); }

void Tuner::add_form(PassSet asked, PassSet form, VariantSet ruled_out) {
  forms_[asked] = form;
  forms_[form] = form;
  searches_[form].rule_out(ruled_out);
  if (kept_ == asked && asked != form) forget();  // It was stored for a graph that differs.
}

std::optional<PassSet> Tuner::form_for(PassSet asked) const {
  const auto found = forms_.find(asked);
  return found != forms_.end() ? std::optional(found->second) : std::nullopt;
}

Tuner::Choice Tuner::within(PassSet form, bool can_replay) {
  const auto [variant, purpose] = searches_[form].next(can_replay);
  const bool settled = purpose == Purpose::kSettled;
  has_settled_ = has_settled_ || settled;
  return {form, variant, purpose, settled, std::nullopt, has_recalled_, settled && has_news_};
}

Tuner::Choice Tuner::next(Fusion fusion, bool can_replay) {
  if (fusion == Fusion::kAuto && !kept_) return search_forms(can_replay);
  PassSet asked = kAsWritten;
  if (fusion != Fusion::kOff) asked = fusion == Fusion::kOn ? kEveryPass : *kept_;
  if (const auto form = form_for(asked)) {
    const Choice choice = within(*form, can_replay);
    if (choice.settled) doubts_left_ = 0;  // It must stand for callers with another `fusion` too.
    return choice;
  }
  Choice meanwhile = within(kAsWritten, can_replay);
  meanwhile.settled = false;
  meanwhile.wanted = asked;
  return meanwhile;
}

// It is worked out from the times on each call, since the best variant depends on `can_replay`.
Tuner::Choice Tuner::search_forms(bool can_replay) {
  Choice plain = within(kAsWritten, can_replay);
  const bool is_plain_tuned = std::exchange(plain.settled, false);
  const std::optional<PassSet> whole = form_for(kEveryPass);
  if (!whole) plain.wanted = kEveryPass;
  if (!whole || !is_plain_tuned) return plain;

  const auto score = [&](PassSet form) {
    return searches_[form].score(searches_[form].nearest(plain.variant));
  };
  const double plain_us = score(kAsWritten);
  PassSet best = *whole;
  PassSet untried = *whole;
  for (PassSet asked = *whole; asked != kAsWritten;) {
    const std::optional<PassSet> form = form_for(asked);
    if (!form) {
      if (score(best) < plain_us) {
        plain.form = best;
        plain.variant = searches_[best].nearest(plain.variant);
      }
      plain.wanted = asked;
      return plain;
    }
    if (*form != kAsWritten) {
      const Variant variant = searches_[*form].nearest(plain.variant);
      if (searches_[*form].needs_runs(variant, std::min(plain_us, score(best)))) {
        return {*form, variant, Purpose::kTrial, false, std::nullopt, has_recalled_};
      }
      if (score(*form) < score(best)) best = *form;
    }
    untried &= best;
    if (untried == 0) break;
    const PassSet left_out = PassSet{1} << std::countr_zero(untried);
    untried &= ~left_out;
    asked = best & ~left_out;
  }

  // Compiling took long, and other work on the device may have come or gone since the first times.
  if (*whole != kAsWritten && doubts_left_ > 0 && !std::exchange(has_doubted_, true)) {
    --doubts_left_;
    searches_[kAsWritten].doubt();
    return within(kAsWritten, can_replay);
  }
  if (score(best) <= plain_us * kOutOfReach) {
    const Choice tuned = within(best, can_replay);
    if (!tuned.settled) return tuned;
    if (searches_[best].score(tuned.variant) < plain_us) kept_ = best;
  }
  if (!kept_) kept_ = kAsWritten;
  has_news_ = has_news_ || *whole != kAsWritten;
  return within(*kept_, can_replay);
}

void Tuner::report_unfinished(const Choice& choice, double elapsed_us) {
  const auto is_faster = [&](const auto& entry) {
    return std::ranges::any_of(plan::kAllVariants, [&](Variant other) {
      return (entry.first != choice.form || other != choice.variant) &&
             entry.second.score(other) < elapsed_us;
    });
  };
  if (choice.purpose == Purpose::kTrial && std::ranges::any_of(searches_, is_faster))
    report(choice, elapsed_us);
}

void Tuner::report(const Choice& choice, double elapsed_us) {
  if (choice.is_after_recall != has_recalled_) return;
  VariantSearch& search = searches_[choice.form];
  if (choice.purpose == Purpose::kTrial) {
    search.report(choice.variant, elapsed_us);
    has_news_ = true;
  } else if (choice.purpose == Purpose::kCheck && !search.check(choice.variant, elapsed_us)) {
    forget();
  }
}

void Tuner::forget() {
  for (auto& entry : searches_) entry.second.forget();
  has_doubted_ = false;
  if (!has_given_up_) kept_.reset();
}

void Tuner::give_up_forms() {
  kept_ = kAsWritten;
  has_given_up_ = true;
}

std::vector<Trial> Tuner::trials(std::span<const std::string_view> names) const {
  const PassSet whole = form_for(kEveryPass).value_or(kAsWritten);
  std::vector<Trial> all;
  for (const auto& [form, search] : searches_) {
    for (Trial& trial : search.trials()) {
      trial.fused = form != kAsWritten;
      for (std::size_t i = 0; i < names.size() && trial.fused; ++i) {
        if (((whole & ~form) >> i & 1U) != 0) trial.description.append(", no ").append(names[i]);
      }
      trial.chosen = trial.chosen && form == kept_.value_or(kAsWritten);
      all.push_back(std::move(trial));
    }
  }
  return all;
}

bool Tuner::take_news() noexcept { return std::exchange(has_news_, false); }

Findings Tuner::findings() const {
  // What went wrong here may not in the next process.
  Findings findings{.kept = has_given_up_ ? std::nullopt : kept_};
  for (const auto& [form, search] : searches_) findings.times_us[form] = search.times();
  return findings;
}

bool Tuner::recall(Findings findings) {
  if (has_settled_) return false;
  for (auto& [form, times_us] : findings.times_us) {
    const auto is_empty = [](const std::vector<double>& runs) { return runs.empty(); };
    if (!std::ranges::all_of(times_us, is_empty)) searches_[form].recall(std::move(times_us));
  }
  if (!has_given_up_) kept_ = findings.kept;
  has_recalled_ = true;
  has_news_ = false;
  return true;
}

}  // namespace launcher::tune
