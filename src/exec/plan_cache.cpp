#include "exec/plan_cache.hpp"

#include <algorithm>

namespace launcher::exec {

std::shared_ptr<Compiled> PlanCache::get(const std::shared_ptr<const graph::Structure>& structure,
                                         device::Device& device, Entries& dropped) {
  const std::size_t hash = graph::hash(*structure);
  Entries candidates;
  {
    const std::scoped_lock lock(mutex_);
    for (const Entry& entry : entries_) {
      if (entry.hash == hash) candidates.push_back(entry.compiled);
    }
  }
  // Comparing and building take long for a large graph, so neither holds the lock.
  const auto found = std::ranges::find_if(
      candidates, [&](const auto& known) { return graph::same(known->structure(), *structure); });
  const bool reused = found != candidates.end();
  auto compiled = reused ? *found : std::make_shared<Compiled>(structure, device);

  const std::scoped_lock lock(mutex_);
  ++(reused ? reused_ : built_);
  entries_.remove_if([&](const Entry& entry) {
    // Only the very same Graph matches a plan with functions, so without it the plan is dead.
    const bool dead = !entry.compiled->structure().functions.empty() &&
                      entry.compiled->is_orphan() && entry.compiled.use_count() == 1;
    if (dead) dropped.push_back(entry.compiled);
    return dead || entry.compiled == compiled;
  });
  entries_.push_front({hash, compiled});
  for (; entries_.size() > capacity_; entries_.pop_back()) {
    dropped.push_back(std::move(entries_.back().compiled));
  }
  return compiled;
}

void PlanCache::describe(LauncherStatus& status) const {
  const std::scoped_lock lock(mutex_);
  status.plans_cached = entries_.size();
  status.plans_built = built_;
  status.plans_reused = reused_;
}

}  // namespace launcher::exec
