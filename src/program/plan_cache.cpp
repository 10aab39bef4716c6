#include "program/plan_cache.hpp"

#include <algorithm>

namespace launcher::program {

std::shared_ptr<CachedPlan> PlanCache::get(const std::shared_ptr<const graph::Structure>& structure,
                                           device::Device& device, Entries& dropped) {
  const std::size_t hash = graph::hash(*structure);
  Entries candidates;
  {
    const std::scoped_lock lock(mutex_);
    for (const Entry& entry : entries_) {
      if (entry.hash == hash) candidates.push_back(entry.plan);
    }
  }
  // Comparing and building take long for a large graph, so neither holds the lock.
  const auto found = std::ranges::find_if(
      candidates, [&](const auto& known) { return graph::same(known->structure(), *structure); });
  const bool reused = found != candidates.end();
  auto plan = reused ? *found : std::make_shared<CachedPlan>(structure, device);

  const std::scoped_lock lock(mutex_);
  ++(reused ? reused_ : built_);
  entries_.remove_if([&](const Entry& entry) {
    // Only the very same Graph matches a plan with functions, so without it the plan is dead.
    const bool dead = !entry.plan->structure().functions.empty() && entry.plan->is_orphan() &&
                      entry.plan.use_count() == 1;
    if (dead) dropped.push_back(entry.plan);
    return dead || entry.plan == plan;
  });
  entries_.push_front({hash, plan});
  trim_locked(dropped);
  return plan;
}

void PlanCache::trim(Entries& dropped) {
  const std::scoped_lock lock(mutex_);
  trim_locked(dropped);
}

void PlanCache::trim_locked(Entries& dropped) {
  std::size_t count = 0;
  std::size_t size_bytes = 0;
  entries_.remove_if([&](const Entry& entry) {
    const std::size_t own_bytes = entry.plan->host_bytes();
    const bool fits = count < capacity_ && size_bytes + own_bytes <= capacity_bytes_;
    // Its Graph holds about as much, and would be planned anew for each run.
    const bool is_in_use =
        capacity_ != 0 && &entry == &entries_.front() && !entry.plan->is_orphan();
    if (fits) size_bytes += own_bytes;
    if (fits || is_in_use) {
      ++count;
      return false;
    }
    dropped.push_back(entry.plan);
    return true;
  });
}

void PlanCache::describe(LauncherStatus& status) const {
  const std::scoped_lock lock(mutex_);
  status.plans_cached = entries_.size();
  status.plans_built = built_;
  status.plans_reused = reused_;
}

}  // namespace launcher::program
