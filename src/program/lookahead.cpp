#include "program/lookahead.hpp"

namespace launcher::program {
namespace {

using Recall = CachedPlan::Progress::Recall;
using runtime::Pool;

// The other chore threads stay free for what jobs wait for.
constexpr int kMostBuilds = 2;
constexpr std::size_t kMostWaiting = 128;
// The run that starts the lookup, and the one that waits for it. Short runs would otherwise go by
// in their hundreds while the stored form loads.
constexpr std::uint64_t kAskingRun = 2;
constexpr std::uint64_t kWaitingRun = 3;
constexpr std::chrono::milliseconds kReadingPatience{5};
constexpr std::chrono::milliseconds kLoadingPatience{250};

}  // namespace

bool Lookahead::follow(const Plan& plan, const Ask& ask, const Approach& approach) {
  CachedPlan::Progress& progress = plan->progress();
  if (approach.choice.has_news && store_.is_on() &&
      plan->with_tuner(std::mem_fn(&tune::Tuner::take_news))) {
    services_.workers.post(Pool::kChores, [this, plan] {
      store_.save(fingerprint(plan->structure()),
                  plan->with_tuner(std::mem_fn(&tune::Tuner::findings)));
    });
  }
  if (approach.choice.settled) return false;

  const std::uint64_t run = ++progress.runs;
  if (run < kAskingRun) return false;
  if (store_.is_on() && run == kAskingRun) {
    progress.recall = Recall::kReading;
    services_.workers.post(Pool::kChores, [this, plan, ask] { recall(plan, ask); });
    return false;
  }
  const bool knows_all = !store_.is_on() || progress.recall == Recall::kOver;
  if (knows_all && approach.choice.wanted) build_soon(plan, *approach.choice.wanted);
  return run == kWaitingRun && !knows_all;
}

void Lookahead::recall(const Plan& plan, const Ask& ask) {
  std::optional<tune::Findings> findings = store_.find(fingerprint(plan->structure()));
  const bool is_recalled = findings && plan->with_tuner([&](tune::Tuner& tuner) {
    return tuner.recall(std::move(*findings));
  });
  const std::optional<tune::PassSet> wanted = plan->choose(ask).choice.wanted;
  const bool builds = wanted && take_turn(*plan);
  plan->progress().recall = builds && is_recalled ? Recall::kLoading : Recall::kOver;
  if (builds) build_in_turn(*plan, *wanted);
  plan->progress().recall = Recall::kOver;
}

bool Lookahead::is_recalling(CachedPlan& plan, runtime::Clock::time_point since) {
  const Recall recall = plan.progress().recall;
  return recall != Recall::kOver &&
         runtime::Clock::now() - since <
             (recall == Recall::kLoading ? kLoadingPatience : kReadingPatience);
}

std::vector<std::string_view> Lookahead::pass_names() const {
  std::vector<std::string_view> names;
  for (const passes::Pass& pass : passes_) names.push_back(pass.name);
  return names;
}

void Lookahead::build_here(CachedPlan& plan) {
  plan.build(passes_, tune::kEveryPass, services_.device, services_.stopping);
}

void Lookahead::build_urgently(const Plan& plan) {
  if (plan->progress().is_awaited.exchange(true)) return;
  services_.workers.post(Pool::kChores, [this, plan] { build_here(*plan); });
}

bool Lookahead::build_soon(const Plan& plan, tune::PassSet asked) {
  if (!take_turn(*plan)) return false;
  services_.workers.post(Pool::kChores, [this, plan, asked] { build_in_turn(*plan, asked); });
  return true;
}

void Lookahead::build_when_free(const Plan& plan) {
  {
    const std::scoped_lock lock(mutex_);
    if (waiting_.size() < kMostWaiting && !plan->progress().is_queued.exchange(true))
      waiting_.push_back(plan);
  }
  start_waiting();
}

void Lookahead::start_waiting() {
  std::vector<Plan> passed;  // Dropping one may unload kernels: not under the lock.
  const std::scoped_lock lock(mutex_);
  for (; !waiting_.empty() && !services_.stopping; waiting_.pop_front()) {
    const Plan& plan = passed.emplace_back(waiting_.front().lock());
    const bool is_wanted = plan && !plan->has_every_pass();
    if (is_wanted && !build_soon(plan, tune::kEveryPass)) return;
  }
}

bool Lookahead::take_turn(CachedPlan& plan) {
  if (plan.progress().is_building.exchange(true)) return false;
  if (++builds_ <= kMostBuilds) return true;
  --builds_;
  plan.progress().is_building = false;
  return false;
}

void Lookahead::build_in_turn(CachedPlan& plan, tune::PassSet asked) {
  plan.build(passes_, asked, services_.device, services_.stopping);
  --builds_;
  plan.progress().is_building = false;
  start_waiting();
}

}  // namespace launcher::program
