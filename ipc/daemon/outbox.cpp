#include "ipc/daemon/outbox.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include <cerrno>
#include <utility>

#include "ipc/protocol/events.hpp"
#include "ipc/socket/socket.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

/// Queued lines are joined up to this size, to share a system call.
constexpr std::size_t kJoinBytes = 65536;

}  // namespace

Outbox::Outbox(int socket, std::size_t max_unread_bytes, std::function<void()> notify)
    : socket_(socket),
      client_(peer_process(socket)),
      max_unread_bytes_(max_unread_bytes),
      notify_(std::move(notify)) {}

void Outbox::put(std::string lines, bool write_now) {
  const std::scoped_lock lock(mutex_);
  if (state_ != State::kOpen || lines.empty()) return;
  if (queue_.empty()) {
    enqueue(std::move(lines));
    if (write_now) write_front();
    if (queue_.empty() && state_ == State::kOpen) return;
  } else if (unread_bytes_ <= max_unread_bytes_) {
    enqueue(std::move(lines));
    return;
  } else {
    state_ = State::kOverflowed;
    enqueue(error_event(
        {}, {ErrorCode::kBusy, fmt::format("more than {} of events were left unread, so later ones "
                                           "were dropped and this connection's jobs cancelled",
                                           format_bytes(max_unread_bytes_))}));
  }
  if (notify_) notify_();
}

bool Outbox::defer(const std::function<void()>& step) {
  const std::scoped_lock lock(mutex_);
  deferred_.push_back(step);
  if (deferred_.size() == 1 && notify_) notify_();
  return true;
}

void Outbox::run_deferred() {
  std::unique_lock lock(mutex_);
  const std::vector<std::function<void()>> steps = std::exchange(deferred_, {});
  lock.unlock();
  for (const auto& step : steps) step();
}

void Outbox::when_caught_up(std::function<void()> resume) {
  std::unique_lock lock(mutex_);
  waiters_.push_back(std::move(resume));
  resume_waiters(std::move(lock));
}

std::optional<std::filesystem::perms> Outbox::umask() const { return umask_of(client_); }

void Outbox::wake() {
  const std::scoped_lock lock(mutex_);
  if (notify_) notify_();
}

void Outbox::flush() {
  std::unique_lock lock(mutex_);
  if (!queue_.empty()) write_front();
  resume_waiters(std::move(lock));
}

void Outbox::close() {
  std::unique_lock lock(mutex_);
  drop_queue();
  resume_waiters(std::move(lock));
}

void Outbox::detach() {
  const std::scoped_lock lock(mutex_);
  notify_ = nullptr;
}

Outbox::State Outbox::state() const {
  const std::scoped_lock lock(mutex_);
  return state_;
}

bool Outbox::empty() const {
  const std::scoped_lock lock(mutex_);
  return queue_.empty();
}

void Outbox::enqueue(std::string lines) {
  unread_bytes_ += lines.size();
  if (!queue_.empty() && queue_.back().size() + lines.size() <= kJoinBytes) {
    queue_.back() += lines;
  } else {
    queue_.push_back(std::move(lines));
  }
}

void Outbox::write_front() {
  const std::string_view rest = std::string_view(queue_.front()).substr(front_sent_bytes_);
  const ssize_t sent = ::send(socket_, rest.data(), rest.size(), MSG_NOSIGNAL);
  if (sent < 0) {
    if (errno != EAGAIN && errno != EINTR) drop_queue();
    return;
  }
  unread_bytes_ -= static_cast<std::size_t>(sent);
  front_sent_bytes_ += static_cast<std::size_t>(sent);
  if (front_sent_bytes_ == queue_.front().size()) {
    queue_.pop_front();
    front_sent_bytes_ = 0;
  }
}

void Outbox::drop_queue() {
  state_ = State::kClosed;
  queue_.clear();
}

void Outbox::resume_waiters(std::unique_lock<BriefMutex> lock) {
  if (!queue_.empty()) return;
  const std::vector<std::function<void()>> waiters = std::exchange(waiters_, {});
  lock.unlock();
  for (const auto& resume : waiters) resume();
}

}  // namespace launcher::ipc
