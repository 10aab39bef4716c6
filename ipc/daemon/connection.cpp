#include "ipc/daemon/connection.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include <array>
#include <boost/asio/post.hpp>
#include <utility>

#include "ipc/daemon/log.hpp"
#include "ipc/protocol/events.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

// What one client gets before the others have their turn.
constexpr std::size_t kReadBytes = 65536;
constexpr int kLinesPerTurn = 32;

}  // namespace

Connection::Connection(boost::asio::io_context& io, Descriptor socket, const ServerOptions& options,
                       Observer on_progress)
    : io_(io),
      socket_(io, boost::asio::local::stream_protocol(), socket.get()),
      options_(options),
      on_progress_(std::move(on_progress)),
      lines_(options.max_line_bytes) {
  socket.release();
}

Connection::~Connection() {
  if (!outbox_) return;
  outbox_->detach();
  outbox_->close();
}

void Connection::start(Service& service) {
  const auto notify = [&io = io_, weak = weak_from_this()] {
    boost::asio::post(io, [weak] {
      if (const auto self = weak.lock()) self->advance();
    });
  };
  outbox_ = std::make_shared<Outbox>(socket_.native_handle(), options_.max_unread_bytes, notify);
  session_ = std::make_shared<Session>(service, outbox_);
  // The end of the input does not mean that the client is gone: it may have closed one direction.
  await(Socket::wait_error, &Connection::on_hangup);
  advance();
}

void Connection::advance() {
  const Outbox::State state = outbox_->state();
  if (state != Outbox::State::kOpen) session_->abandon();
  if (state == Outbox::State::kOverflowed && !cut_off_) cut_off();

  handle_lines();
  if (!input_ended_ && !lines_.has_line() && !std::exchange(awaiting_input_, true)) {
    await(Socket::wait_read, &Connection::read);
  }
  if (!outbox_->empty() && !std::exchange(awaiting_output_, true)) {
    await(Socket::wait_write, &Connection::on_writable);
  }
  on_progress_(shared_from_this());
}

void Connection::handle_lines() {
  for (int handled = 0; lines_.has_line() && session_->ready(); ++handled) {
    if (handled == kLinesPerTurn) {
      outbox_->wake();
      return;
    }
    LineBuffer::Line line = *lines_.take();
    if (!line.too_long) {
      session_->handle_line(std::move(line.text));
      continue;
    }
    outbox_->send(error_event(
        {}, {ErrorCode::kInvalidRequest,
             fmt::format("a request is longer than {}; put the DAG in a file, and its data in "
                         ".npy files",
                         format_bytes(options_.max_line_bytes))}));
  }
}

void Connection::read() {
  awaiting_input_ = false;
  if (input_ended_) return;
  std::array<char, kReadBytes> block;
  const ssize_t count = ::recv(socket_.native_handle(), block.data(), block.size(), 0);
  if (count > 0) {
    lines_.append({block.data(), static_cast<std::size_t>(count)});
  } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
    lines_.finish();
    input_ended_ = true;
  }
}

void Connection::on_writable() {
  awaiting_output_ = false;
  outbox_->flush();
}

// Reading goes on, so that a `stop` or `cancel` takes effect even if its sender did not wait.
void Connection::on_hangup() { outbox_->close(); }

void Connection::cut_off() {
  log_warning(fmt::format("cutting off a client that left more than {} of events unread",
                          format_bytes(options_.max_unread_bytes)));
  cut_off_ = true;
  input_ended_ = true;
  lines_ = LineBuffer(0);
  // The client may be blocked in a write, and so never come to read the reason.
  ::shutdown(socket_.native_handle(), SHUT_RD);
  std::array<char, kReadBytes> block;
  while (::recv(socket_.native_handle(), block.data(), block.size(), 0) > 0) {
  }
}

void Connection::await(Socket::wait_type event, void (Connection::*then)()) {
  socket_.async_wait(event, [weak = weak_from_this(), then](boost::system::error_code /*error*/) {
    if (const auto self = weak.lock()) {
      (*self.*then)();
      self->advance();
    }
  });
}

}  // namespace launcher::ipc
