#include "ipc/service/buffer_ledger.hpp"

#include <algorithm>
#include <functional>

namespace launcher::ipc {
namespace {

std::size_t hash_of(std::string_view name) {
  return std::max<std::size_t>(std::hash<std::string_view>{}(name), 1);
}

}  // namespace

void BufferLedger::add(std::string_view name, int process) noexcept {
  remove(name);
  const std::size_t hash = hash_of(name);
  const auto age = [](const Entry& entry) { return entry.hash == 0 ? -1 : entry.process; };
  *std::ranges::min_element(buckets_[hash % buckets_.size()], {}, age) = {hash, process};
}

void BufferLedger::remove(std::string_view name) noexcept {
  const std::size_t hash = hash_of(name);
  for (Entry& entry : buckets_[hash % buckets_.size()]) {
    if (entry.hash == hash) entry = {};
  }
}

void BufferLedger::note_end(int process, std::string_view cause) noexcept {
  End& end = ends_[process % ends_.size()];
  if (end.process == process) return;
  end = {process};
  cause.copy(end.cause.data(), end.cause.size() - 1);
}

std::optional<std::string> BufferLedger::why_lost(std::string_view name, int process) const {
  const std::size_t hash = hash_of(name);
  for (const Entry& entry : buckets_[hash % buckets_.size()]) {
    if (entry.hash != hash || entry.process >= process) continue;
    const End& end = ends_[entry.process % ends_.size()];
    return end.process == entry.process ? end.cause.data() : "its log has the cause";
  }
  return std::nullopt;
}

}  // namespace launcher::ipc
