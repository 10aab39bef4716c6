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
  trim_locked(dropped);
  return compiled;
}

void PlanCache::trim(Entries& dropped) {
  const std::scoped_lock lock(mutex_);
  trim_locked(dropped);
}

void PlanCache::trim_locked(Entries& dropped) {
  std::size_t count = 0;
  std::size_t size_bytes = 0;
  entries_.remove_if([&](const Entry& entry) {
    const std::size_t own_bytes = entry.compiled->host_bytes();
    const bool fits = count < capacity_ && size_bytes + own_bytes <= capacity_bytes_;
    // Its Graph holds about as much, and would be planned anew for each run.
    const bool is_in_use =
        capacity_ != 0 && &entry == &entries_.front() && !entry.compiled->is_orphan();
    if (fits) size_bytes += own_bytes;
    if (fits || is_in_use) {
      ++count;
      return false;
    }
    dropped.push_back(entry.compiled);
    return true;
  });
}

void PlanCache::describe(LauncherStatus& status) const {
  const std::scoped_lock lock(mutex_);
  status.plans_cached = entries_.size();
  status.plans_built = built_;
  status.plans_reused = reused_;
}

}  // namespace launcher::exec
