#include "torch/run/pool.hpp"

#include <algorithm>
#include <ranges>

#include "torch/run/copies.hpp"

namespace launcher::pytorch {
namespace {

// A call's check, and its forward and backward passes.
constexpr std::size_t kFewBorrowers = 3;

// Each step makes every program capture its graph again, so small storages take long ones.
std::int64_t grown(std::int64_t size_bytes, std::int64_t needed_bytes) {
  constexpr std::int64_t kSmallBytes = std::int64_t{8} << 20U;
  return std::max(needed_bytes,
                  size_bytes + std::max(std::min(size_bytes, kSmallBytes), size_bytes / 8));
}

// The CPU's allocator aligns to less than the launcher asks for.
c10::Storage allocate_aligned(std::int64_t size_bytes, c10::Device device) {
  return allocate_storage(size_bytes + (device.is_cpu() ? aligned(1) : 0), device);
}

std::int64_t room_in(const c10::Storage& storage) {
  return static_cast<std::int64_t>(storage.nbytes()) - (storage.device().is_cpu() ? aligned(1) : 0);
}

}  // namespace

void Pool::Entry::release() noexcept {
  if (last != home && last) gpu::drain(*last);
  storage = {};
}

Pool::~Pool() {
  for (Entry& entry : entries_) entry.release();
}

c10::Storage Pool::lend(Use use, c10::Device device, std::int64_t size_bytes,
                        const void* borrower) {
  const std::optional<c10::Stream> stream =
      device.is_cpu() ? std::nullopt : std::optional(gpu::callers_stream(device.index()));
  const std::scoped_lock lock(mutex_);
  if (use == Use::kWork) needs_[borrower] = std::max(needs_[borrower], size_bytes);
  // The smallest that fits, or else the largest.
  const auto misfit = [&](const Entry& entry) {
    const std::int64_t spare = room_in(entry.storage) - size_bytes;
    return std::pair(spare < 0, std::abs(spare));
  };
  auto best = entries_.end();
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (entry->use == use && entry->storage.use_count() == 1 && entry->storage.device() == device &&
        (best == entries_.end() || misfit(*entry) < misfit(*best))) {
      best = entry;
    }
  }
  if (best == entries_.end() || misfit(*best).first) {
    if (best != entries_.end()) {
      if (needs_.size() > kFewBorrowers) size_bytes = grown(room_in(best->storage), size_bytes);
      best->release();
      entries_.erase(best);
    }
    if (use == Use::kWork && needs_.size() <= kFewBorrowers)
      size_bytes = std::ranges::max(needs_ | std::views::values);
    entries_.push_back({allocate_aligned(size_bytes, device), use, borrower, stream, stream});
    return entries_.back().storage;
  }
  if (best->last != stream) gpu::drain(*std::exchange(best->last, stream));
  best->borrower = borrower;
  return best->storage;
}

void Pool::lower(const void* borrower, std::int64_t size_bytes) {
  const std::scoped_lock lock(mutex_);
  needs_[borrower] = size_bytes;
  if (needs_.size() > kFewBorrowers) return;
  const std::int64_t most_bytes = std::ranges::max(needs_ | std::views::values);
  std::erase_if(entries_, [&](Entry& entry) {
    const bool is_surplus = entry.use == Use::kWork && entry.storage.use_count() == 1 &&
                            room_in(entry.storage) > most_bytes + (most_bytes / 16);
    if (is_surplus) entry.release();
    return is_surplus;
  });
}

void Pool::forget(const void* borrower) {
  const std::scoped_lock lock(mutex_);
  needs_.erase(borrower);
}

std::size_t Pool::frames_of(const void* borrower) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count_if(entries_, [&](const Entry& entry) {
    return entry.use == Use::kFrame && entry.borrower == borrower && entry.storage.use_count() != 1;
  });
}

bool Pool::holds(const c10::Storage& storage) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(
      entries_, [&](const Entry& entry) { return entry.storage.is_alias_of(storage); });
}

std::size_t Pool::size_bytes() const {
  const std::scoped_lock lock(mutex_);
  std::size_t total = 0;
  for (const Entry& entry : entries_) total += entry.storage.nbytes();
  return total;
}

}  // namespace launcher::pytorch
