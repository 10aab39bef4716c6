#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "ipc/service/peer.hpp"
#include "sync/brief_mutex.hpp"

namespace launcher::ipc {

/// The sending side of a connection. A line goes to the socket straight from the thread that made
/// it, which saves a thread switch; what does not fit waits here for the socket thread.
class Outbox final : public Peer {
 public:
  enum class State : std::uint8_t {
    kOpen,
    kOverflowed,  ///< The queue passed its limit. It ends with an error that says so.
    kClosed,      ///< Nobody will read, and events are dropped.
  };

  /// Borrows a non-blocking socket until close(). `notify` asks the socket thread to look at the
  /// connection; it is called with a lock held, and never after detach().
  Outbox(int socket, std::size_t max_unread_bytes, std::function<void()> notify);

  void send(std::string lines) override { put(std::move(lines), true); }
  void send_batched(std::string lines) override { put(std::move(lines), false); }
  bool defer(const std::function<void()>& step) override;
  void when_caught_up(std::function<void()> resume) override;
  [[nodiscard]] std::optional<std::filesystem::perms> umask() const override;
  void wake() override;

  /// For the socket thread, after each `notify`.
  void run_deferred();
  /// Writes some of the queue.
  void flush();
  void close();
  void detach();

  [[nodiscard]] State state() const;
  [[nodiscard]] bool empty() const;

 private:
  void put(std::string lines, bool write_now);
  void enqueue(std::string lines);
  void write_front();
  void drop_queue();
  void resume_waiters(std::unique_lock<BriefMutex> lock);

  const int socket_;
  const pid_t client_;
  const std::size_t max_unread_bytes_;

  mutable BriefMutex mutex_;  // Guards all that follows.
  std::function<void()> notify_;
  State state_ = State::kOpen;
  std::deque<std::string> queue_;
  std::size_t front_sent_bytes_ = 0;
  std::size_t unread_bytes_ = 0;
  std::vector<std::function<void()>> waiters_;
  std::vector<std::function<void()>> deferred_;  // At most one for each running job.
};

}  // namespace launcher::ipc
