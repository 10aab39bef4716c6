#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "ipc/protocol/events.hpp"
#include "ipc/service/limits.hpp"
#include "ipc/service/scheduler.hpp"
#include "ipc/service/work_pool.hpp"

namespace launcher::ipc {

/// What one client has made the daemon hold. It outlasts the client if a kept buffer does.
struct Account {
  std::atomic<std::size_t> handles{0};
  std::atomic<std::size_t> size_bytes{0};
};

/// Device memory that any job can use by name.
struct NamedBuffer {
  BufferLabel label;
  std::shared_ptr<void> bytes;
  /// Of the client that stored it. Only its address is used.
  const Account* account = nullptr;
  std::shared_ptr<Scheduler::Claims> claims = std::make_shared<Scheduler::Claims>();
  /// The job that gives it its first contents is done.
  std::atomic<bool> filled{false};
  /// The job that left it half written, or 0.
  std::atomic<std::int64_t> partial_since{0};
};

/// The named buffers, and the books of all that clients hold. Any thread may use it.
class Store {
 public:
  enum class Kind : std::uint8_t { kHandle, kBuffer };
  using Opener = std::function<std::shared_ptr<void>()>;

  Store(const Limits& limits, Ledger& ledger, WorkPool& pool, const std::atomic<bool>& device_lost)
      : limits_(limits), ledger_(ledger), pool_(pool), device_lost_(device_lost) {}

  /// Charges `account` for what `open` gives, until the result is dropped. Any thread may drop it:
  /// that work may wait for the device, so the pool does it. Throws kBusy or kOutOfMemory, without
  /// calling `open`, if the account is at a limit.
  std::shared_ptr<void> hold(const std::shared_ptr<Account>& account, Kind kind,
                             std::size_t size_bytes, const Opener& open);
  /// Charges `account` for host memory until the result is dropped. Throws as require_room() does.
  std::shared_ptr<void> charge(const std::shared_ptr<Account>& account,
                               std::size_t size_bytes) const;
  /// What `account` may still take.
  [[nodiscard]] std::size_t room_bytes(const Account& account) const noexcept;
  /// Throws kOutOfMemory if that is less than `size_bytes`.
  void require_room(const Account& account, std::size_t size_bytes) const;

  /// Returns the buffer that it replaces, if any. Without `replace`, it throws kInvalidArgument
  /// unless that one is half written.
  std::shared_ptr<NamedBuffer> add(const std::shared_ptr<NamedBuffer>& buffer, bool replace);
  /// Takes an add() back.
  void restore(const NamedBuffer& added, std::shared_ptr<NamedBuffer> replaced);
  /// Throws kNotFound, which says so if a restart took the buffer.
  [[nodiscard]] std::shared_ptr<NamedBuffer> find(const std::string& name) const;
  /// Frees the name, if it is still that buffer's. Open jobs keep the memory.
  void remove(const NamedBuffer& buffer);
  /// The same for each buffer of `account` that is not kept.
  void remove_all(const Account& account);
  void clear();
  /// Leaves word of why the buffers are about to be lost.
  void note_loss(const std::string& cause);

  [[nodiscard]] MemoryCounts counts() const;

 private:
  struct Totals {
    std::atomic<std::size_t> count{0};
    std::atomic<std::size_t> size_bytes{0};
  };

  /// Needs the lock.
  void forget(const std::string& name);

  const Limits& limits_;
  Ledger& ledger_;  // Its `buffers` are under mutex_.
  WorkPool& pool_;
  const std::atomic<bool>& device_lost_;
  Totals handles_;
  Totals buffers_;

  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<NamedBuffer>> by_name_;  // Under mutex_.
};

}  // namespace launcher::ipc
