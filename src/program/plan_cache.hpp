#pragma once

#include <list>

#include "program/cached_plan.hpp"

namespace launcher::program {

/// Plans by structure, the least recently used dropped first. Any thread may call it.
class PlanCache {
 public:
  using Entries = std::vector<std::shared_ptr<CachedPlan>>;

  PlanCache(std::size_t capacity, std::size_t capacity_bytes)
      : capacity_(capacity), capacity_bytes_(capacity_bytes) {}

  /// Finds or builds the plan. Those that make way go to `dropped`.
  std::shared_ptr<CachedPlan> get(const std::shared_ptr<const graph::Structure>& structure,
                                  device::Device& device, Entries& dropped);
  /// Drops what is past the limits: plans grow as they are fused, and graphs end.
  void trim(Entries& dropped);
  void describe(LauncherStatus& status) const;

 private:
  struct Entry {
    std::size_t hash;
    std::shared_ptr<CachedPlan> plan;
  };

  void trim_locked(Entries& dropped);

  std::size_t capacity_;
  std::size_t capacity_bytes_;
  mutable std::mutex mutex_;
  // The rest is under mutex_.
  std::list<Entry> entries_;  // Newest first.
  std::uint64_t built_ = 0;
  std::uint64_t reused_ = 0;
};

}  // namespace launcher::program
