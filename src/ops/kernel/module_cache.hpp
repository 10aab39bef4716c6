#pragma once

#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "ops/kernel/module.hpp"

namespace launcher::ops {

/// What a device has made of modules: all that callers hold, and the last that were asked for, up
/// to kMaxKept and kMaxKeptBytes of code. `Loaded` has a member `module`. Any thread may call it.
template <typename Loaded>
class ModuleCache {
 public:
  static constexpr std::size_t kMaxKept = 64;
  static constexpr std::size_t kMaxKeptBytes = std::size_t{256} << 20U;

  std::shared_ptr<Loaded> find(const std::shared_ptr<const KernelModule>& module,
                               const std::string& entry) {
    const Key key{module.get(), module->code.is_source ? entry : std::string()};
    // Unloading may wait for the GPU: not under the lock.
    std::vector<std::shared_ptr<Loaded>> evicted;
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<Loaded> cached = live_[key].lock();
    if (!cached) {
      cached = std::make_shared<Loaded>();
      cached->module = module;
      live_[key] = cached;
      std::erase_if(live_, [](const auto& each) { return each.second.expired(); });
    }
    std::erase(kept_, cached);
    kept_.push_back(cached);
    std::size_t kept_bytes = 0;
    for (const auto& each : kept_) kept_bytes += each->module->code.size_bytes();
    for (; kept_.size() > kMaxKept || kept_bytes > kMaxKeptBytes; kept_.pop_front()) {
      kept_bytes -= kept_.front()->module->code.size_bytes();
      evicted.push_back(std::move(kept_.front()));
    }
    return cached;
  }

 private:
  using Key = std::pair<const KernelModule*, std::string>;

  std::mutex mutex_;  // Guards all that follows.
  std::map<Key, std::weak_ptr<Loaded>> live_;
  std::deque<std::shared_ptr<Loaded>> kept_;
};

}  // namespace launcher::ops
