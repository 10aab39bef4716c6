#include "ipc/service/regions.hpp"

#include <algorithm>

namespace launcher::ipc {
namespace {

/// Drops what has expired once the map has doubled, and says whether it looked.
template <typename Map>
bool sweep(Map& map, std::size_t& sweep_at) {
  constexpr std::size_t kFew = 64;
  if (map.size() < sweep_at) return false;
  std::erase_if(map, [](const auto& entry) { return entry.second.expired(); });
  sweep_at = 2 * map.size() + kFew;
  return true;
}

}  // namespace

void Regions::use(std::size_t offset_bytes, std::size_t size_bytes, bool writes, Uses& uses) {
  if (size_bytes == 0) return;
  const std::size_t end = offset_bytes + size_bytes;
  const std::scoped_lock lock(mutex_);
  if (sweep(parts_, sweep_at_)) {
    longest_bytes_ = 0;
    for (const auto& part : parts_) {
      longest_bytes_ = std::max(longest_bytes_, part.first.second - part.first.first);
    }
  }
  longest_bytes_ = std::max(longest_bytes_, size_bytes);
  std::weak_ptr<Scheduler::Claims>& own = parts_[{offset_bytes, end}];
  std::shared_ptr<Scheduler::Claims> kept = own.lock();
  if (!kept) own = kept = std::make_shared<Scheduler::Claims>();

  const std::size_t earliest = offset_bytes - std::min(offset_bytes, longest_bytes_);
  for (auto part = parts_.lower_bound({earliest, 0});
       part != parts_.end() && part->first.first < end; ++part) {
    if (part->first.second <= offset_bytes) continue;
    if (auto claims = part->second.lock()) uses.emplace_back(std::move(claims), writes);
  }
}

void Regions::merge(Uses& uses) {
  std::ranges::sort(uses, std::greater());
  const auto are_twins = [](const auto& a, const auto& b) { return a.first == b.first; };
  // NOLINTNEXTLINE(modernize-use-ranges): clang 14 cannot compile libstdc++'s subrange.
  uses.erase(std::unique(uses.begin(), uses.end(), are_twins), uses.end());
}

std::shared_ptr<Regions> SharedAllocations::find(const std::string& identity) {
  const std::scoped_lock lock(mutex_);
  sweep(all_, sweep_at_);
  std::weak_ptr<Regions>& known = all_[identity];
  std::shared_ptr<Regions> regions = known.lock();
  if (!regions) known = regions = std::make_shared<Regions>();
  return regions;
}

}  // namespace launcher::ipc
