#include "torch/operators/exposure.hpp"

#include <array>
#include <atomic>
#include <mutex>
#include <unordered_map>

namespace launcher::pytorch {
namespace {

class Exposed {
 public:
  void add(const c10::Storage& storage) {
    const c10::StorageImpl* key = storage.unsafeGetStorageImpl();
    const std::scoped_lock lock(mutex_);
    if (storages_.size() >= sweep_at_) {
      std::erase_if(storages_, [&](const auto& entry) {
        return entry.second.expired() && (--count_of(entry.first), true);
      });
      sweep_at_ = (2 * storages_.size()) + kFirstSweep;
    }
    if (storages_.emplace(key, storage.getWeakStorageImpl()).second) ++count_of(key);
  }

  bool contains(const c10::StorageImpl* key) {
    if (count_of(key).load(std::memory_order_relaxed) == 0) return false;
    const std::scoped_lock lock(mutex_);
    return storages_.contains(key);
  }

 private:
  static constexpr std::size_t kFirstSweep = 64;

  std::atomic<int>& count_of(const c10::StorageImpl* key) {
    return counts_[(reinterpret_cast<std::uintptr_t>(key) >> 4U) % counts_.size()];
  }

  // By a hash of the key, so that most questions are answered without the lock.
  std::array<std::atomic<int>, 4093> counts_{};
  std::mutex mutex_;
  // Under mutex_. A weak reference frees the bytes, but keeps the key from naming another storage.
  std::unordered_map<const c10::StorageImpl*, c10::weak_intrusive_ptr<c10::StorageImpl>> storages_;
  std::size_t sweep_at_ = kFirstSweep;
};

Exposed& exposed() {
  static Exposed& all = *new Exposed;  // Tensors may outlive the statics.
  return all;
}

}  // namespace

void expose(const c10::Storage& storage) { exposed().add(storage); }

bool is_exposed(const c10::Storage& storage) {
  return !storage.resizable() || exposed().contains(storage.unsafeGetStorageImpl());
}

}  // namespace launcher::pytorch
