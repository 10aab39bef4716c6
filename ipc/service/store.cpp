#include "ipc/service/store.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

constexpr std::size_t kMaxListedBuffers = 100;

}  // namespace

std::shared_ptr<void> Store::hold(const std::shared_ptr<Account>& account, Kind kind,
                                  std::size_t size_bytes, const Opener& open) {
  if (account->handles >= limits_.max_handles) {
    throw Error(ErrorCode::kBusy,
                fmt::format("this connection has {} handles and named buffers, which is the limit "
                            "(--max-handles); release some",
                            limits_.max_handles));
  }
  require_room(*account, size_bytes);
  auto held = std::make_unique<std::shared_ptr<void>>(open());
  Totals& totals = kind == Kind::kBuffer ? buffers_ : handles_;
  ++account->handles;
  ++totals.count;
  account->size_bytes += size_bytes;
  totals.size_bytes += size_bytes;

  void* address = held->get();
  return {address, [this, account, &totals, size_bytes, owner = held.release()](void* /*same*/) {
            // Abandoned kernels may still be using it, and the process is about to end.
            if (device_lost_) return;
            --account->handles;
            account->size_bytes -= size_bytes;
            pool_.dispatch([&totals, size_bytes, owner] {
              delete owner;
              --totals.count;
              totals.size_bytes -= size_bytes;
            });
          }};
}

std::shared_ptr<void> Store::charge(const std::shared_ptr<Account>& account,
                                    std::size_t size_bytes) const {
  require_room(*account, size_bytes);
  account->size_bytes += size_bytes;
  return {nullptr, [account, size_bytes](void* /*none*/) { account->size_bytes -= size_bytes; }};
}

std::size_t Store::room_bytes(const Account& account) const noexcept {
  return limits_.max_memory_bytes - std::min(limits_.max_memory_bytes, account.size_bytes.load());
}

void Store::require_room(const Account& account, std::size_t size_bytes) const {
  if (size_bytes <= room_bytes(account)) return;
  throw Error(ErrorCode::kOutOfMemory,
              fmt::format("it needs at least {} of memory, but this connection holds {} and its "
                          "limit is {} (--max-memory-mib)",
                          format_bytes(size_bytes), format_bytes(account.size_bytes),
                          format_bytes(limits_.max_memory_bytes)));
}

std::shared_ptr<NamedBuffer> Store::add(const std::shared_ptr<NamedBuffer>& buffer, bool replace) {
  const std::scoped_lock lock(mutex_);
  std::shared_ptr<NamedBuffer>& holder = by_name_[buffer->label.name];
  if (holder && holder->partial_since == 0 && !replace) {
    throw Error(
        ErrorCode::kInvalidArgument,
        fmt::format(
            R"(there is a named buffer {} already; release it, write it in a job, or store with "replace" (--replace))",
            quote(buffer->label.name)));
  }
  ledger_.buffers.add(buffer->label.name, ledger_.restarts);
  return std::exchange(holder, buffer);
}

void Store::restore(const NamedBuffer& added, std::shared_ptr<NamedBuffer> replaced) {
  if (!replaced) {
    remove(added);
    return;
  }
  const std::scoped_lock lock(mutex_);
  const auto found = by_name_.find(added.label.name);
  if (found != by_name_.end() && found->second.get() == &added) found->second = std::move(replaced);
}

std::shared_ptr<NamedBuffer> Store::find(const std::string& name) const {
  const std::scoped_lock lock(mutex_);
  if (const auto found = by_name_.find(name); found != by_name_.end()) return found->second;
  if (const std::optional<std::string> cause = ledger_.buffers.why_lost(name, ledger_.restarts)) {
    throw Error(ErrorCode::kNotFound,
                fmt::format("the named buffer {} was lost when the daemon restarted ({}); store it "
                            "again",
                            quote(name), *cause));
  }
  std::vector<std::string_view> known;
  for (const auto& entry : by_name_) {
    if (known.size() == kMaxListedBuffers) break;
    known.emplace_back(entry.first);
  }
  throw Error(ErrorCode::kNotFound,
              fmt::format("there is no named buffer {}{}", quote(name), suggestion(name, known)));
}

void Store::remove(const NamedBuffer& buffer) {
  const std::scoped_lock lock(mutex_);
  const auto found = by_name_.find(buffer.label.name);
  if (found == by_name_.end() || found->second.get() != &buffer) return;
  forget(found->first);
  by_name_.erase(found);
}

void Store::forget(const std::string& name) {
  // Connections close once the device is lost, but their buffers are lost rather than released.
  if (!device_lost_) ledger_.buffers.remove(name);
}

void Store::note_loss(const std::string& cause) {
  const std::scoped_lock lock(mutex_);
  ledger_.buffers.note_end(ledger_.restarts, cause);
}

void Store::remove_all(const Account& account) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(by_name_, [&](const auto& entry) {
    const bool goes = entry.second->account == &account && !entry.second->label.kept;
    if (goes) forget(entry.first);
    return goes;
  });
}

void Store::clear() {
  const std::scoped_lock lock(mutex_);
  by_name_.clear();
}

MemoryCounts Store::counts() const {
  const std::scoped_lock lock(mutex_);
  MemoryCounts counts{handles_.count, handles_.size_bytes, by_name_.size(), buffers_.size_bytes};
  for (const auto& entry : by_name_) {
    if (counts.buffers.size() == kMaxListedBuffers) break;
    counts.buffers.emplace_back(entry.second->label).partial = entry.second->partial_since != 0;
  }
  return counts;
}

}  // namespace launcher::ipc
