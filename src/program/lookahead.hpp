#pragma once

#include <deque>
#include <mutex>

#include "program/cached_plan.hpp"
#include "runtime/services.hpp"
#include "tune/store.hpp"

namespace launcher::program {

/// Does on chore threads what the tuner needs and no job should spend time on: running passes,
/// compiling, and reading and writing stored choices. Any thread may call it.
class Lookahead {
 public:
  using Plan = std::shared_ptr<CachedPlan>;

  /// `services` must be stopped before this ends.
  Lookahead(runtime::Services& services, std::span<const passes::Pass> passes, tune::Store store)
      : services_(services), passes_(passes), store_(std::move(store)) {}

  /// Starts what later runs will need, after `auto` has chosen for this one. A plan that runs only
  /// once costs nothing. Returns true for the one run that should wait while is_recalling().
  bool follow(const Plan& plan, const Ask& ask, const Approach& approach);
  /// Whether a stored choice is on its way, and a run that began to wait `since` should go on.
  [[nodiscard]] static bool is_recalling(CachedPlan& plan, runtime::Clock::time_point since);

  /// Blocks until the plan has_every_pass().
  void build_here(CachedPlan& plan);
  /// Has that done, for a job that waits for it.
  void build_urgently(const Plan& plan);
  /// Has a form built. False if too many are being built.
  bool build_soon(const Plan& plan, tune::PassSet asked);
  /// The same with every pass, but it waits for its turn, unless too many are waiting.
  void build_when_free(const Plan& plan);

  [[nodiscard]] std::vector<std::string_view> pass_names() const;

 private:
  void recall(const Plan& plan, const Ask& ask);
  void start_waiting();
  bool take_turn(CachedPlan& plan);
  void build_in_turn(CachedPlan& plan, tune::PassSet asked);

  runtime::Services& services_;
  std::span<const passes::Pass> passes_;
  tune::Store store_;
  std::atomic<int> builds_ = 0;
  std::mutex mutex_;
  std::deque<std::weak_ptr<CachedPlan>> waiting_;  // Under mutex_.
};

}  // namespace launcher::program
