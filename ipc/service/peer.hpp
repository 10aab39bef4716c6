#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <utility>

namespace launcher::ipc {

/// Where a session's events go. Any thread may call it, and no call waits for the client.
class Peer {
 public:
  Peer() = default;
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  virtual ~Peer() = default;

  /// Queues whole lines, in the order of the calls.
  virtual void send(std::string lines) = 0;

  /// The same, but more lines are likely to follow soon, so they may wait to share a write.
  virtual void send_batched(std::string lines) { send(std::move(lines)); }

  /// Calls `step`, which must not block, on the thread that serves this peer. False if it has none.
  virtual bool defer(const std::function<void()>& /*step*/) { return false; }

  /// Calls `resume` once, maybe at once, when nothing is queued or the reader is gone.
  virtual void when_caught_up(std::function<void()> resume) = 0;

  /// The client's umask, if it is another process. This call reads a file.
  [[nodiscard]] virtual std::optional<std::filesystem::perms> umask() const { return std::nullopt; }

  /// Session::ready() or Session::idle() may have become true.
  virtual void wake() = 0;
};

}  // namespace launcher::ipc
