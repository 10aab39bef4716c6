#include "ops/kernel/module.hpp"

#include <mutex>
#include <unordered_map>

#include "ops/kernel/operation.hpp"
#include "ops/kernel/snapshot.hpp"

namespace launcher::ops {
namespace {

// The modules that graphs, plans and caches hold. It owns none, and forgets those that are gone.
class LiveModules {
 public:
  // `request` stands for the arguments of `snapshot`, which is called without the lock.
  template <typename Snapshot>
  std::shared_ptr<const KernelModule> get(const std::string& request, const Snapshot& snapshot) {
    if (const std::shared_ptr<const Answer> answer = earlier_answer(request)) {
      auto module = answer->module.lock();
      if (module && answer->provenance.is_current()) return module;
    }
    auto answer = std::make_shared<Answer>();
    KernelCode code = snapshot(answer->provenance);
    const std::size_t key = std::hash<std::string>{}(code.bytes);

    const std::scoped_lock lock(mutex_);
    forget_the_dead();
    auto module = intern(key, std::move(code));
    answer->module = module;
    by_request_[request] = std::move(answer);
    return module;
  }

 private:
  struct Answer {
    Provenance provenance;
    std::weak_ptr<const KernelModule> module;
  };

  std::shared_ptr<const Answer> earlier_answer(const std::string& request) {
    const std::scoped_lock lock(mutex_);
    const auto found = by_request_.find(request);
    return found == by_request_.end() ? nullptr : found->second;
  }

  std::shared_ptr<const KernelModule> intern(std::size_t key, KernelCode code) {
    const auto [first, last] = by_content_.equal_range(key);
    for (auto entry = first; entry != last; ++entry) {
      auto module = entry->second.lock();
      if (module && module->code == code) return module;
    }
    auto module = std::make_shared<KernelModule>();
    module->code = std::move(code);
    module->operation = kernel_operation(module);
    by_content_.emplace(key, module);
    return module;
  }

  void forget_the_dead() {
    if (by_request_.size() + by_content_.size() < sweep_at_) return;
    std::erase_if(by_request_, [](const auto& entry) { return entry.second->module.expired(); });
    std::erase_if(by_content_, [](const auto& entry) { return entry.second.expired(); });
    sweep_at_ = 2 * (by_request_.size() + by_content_.size() + 1);
  }

  std::mutex mutex_;  // Guards all that follows.
  std::unordered_map<std::string, std::shared_ptr<const Answer>> by_request_;
  std::unordered_multimap<std::size_t, std::weak_ptr<const KernelModule>> by_content_;
  std::size_t sweep_at_ = 0;
};

// Graphs are built apart from any launcher, so this cannot belong to one.
LiveModules& live_modules() {
  static LiveModules modules;
  return modules;
}

}  // namespace

std::shared_ptr<const KernelModule> read_module(const std::filesystem::path& file) {
  return live_modules().get(std::filesystem::absolute(file), [&](Provenance& provenance) {
    return snapshot_file(file, provenance);
  });
}

std::shared_ptr<const KernelModule> inline_module(const std::string& source,
                                                  const std::filesystem::path& directory) {
  const std::filesystem::path root = std::filesystem::absolute(directory / ".");
  return live_modules().get(root.string() + '\0' + source, [&](Provenance& provenance) {
    return snapshot_source(source, root, provenance);
  });
}

}  // namespace launcher::ops
