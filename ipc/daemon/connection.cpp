#include "ipc/daemon/connection.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include <array>
#include <boost/asio/post.hpp>
#include <utility>

#include "ipc/daemon/log.hpp"
#include "ipc/protocol/events.hpp"
#include "ipc/socket/socket.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

// What one client gets before the others have their turn.
constexpr std::size_t kReadBytes = 65536;
constexpr int kLinesPerTurn = 32;

Error refusal_of(LineBuffer::Loss loss, std::size_t max_line_bytes) {
  constexpr std::string_view kAdvice = "put the DAG in a file, and its data in .npy files";
  if (loss == LineBuffer::Loss::kNoMemory) {
    return {ErrorCode::kOutOfMemory,
            fmt::format("out of host memory for so long a request; {}", kAdvice)};
  }
  return {ErrorCode::kInvalidRequest,
          fmt::format("a request is longer than {} (--max-line-mib); {}",
                      format_bytes(max_line_bytes), kAdvice)};
}

}  // namespace

Connection::Connection(boost::asio::io_context& io, Descriptor socket, Service& service,
                       const ServerOptions& options, Observer on_quiet)
    : io_(io),
      socket_(io, boost::asio::local::stream_protocol(), socket.get()),
      options_(options),
      on_quiet_(std::move(on_quiet)),
      lines_(options.max_line_bytes),
      outbox_(std::make_shared<Outbox>(socket.release(), options.max_unread_bytes,
                                       [this] { post_advance(); })),
      session_(std::make_shared<Session>(service, outbox_)) {}

Connection::~Connection() {
  outbox_->detach();
  outbox_->close();
  if (session_->idle()) session_->close();
}

void Connection::start() {
  boost::asio::post(io_, [self = shared_from_this()] {
    // The end of the input does not mean that the client is gone: it may have closed one direction.
    self->await(Socket::wait_error, &Connection::on_hangup);
    self->advance();
  });
}

void Connection::post_advance() {
  boost::asio::post(io_, [weak = weak_from_this()] {
    if (const auto self = weak.lock()) self->advance();
  });
}

void Connection::advance() {
  if (finished_) return;
  outbox_->run_deferred();
  if (outbox_->state() == Outbox::State::kOverflowed && !cut_off_) cut_off();
  if (outbox_->state() != Outbox::State::kOpen) session_->abandon();

  handle_lines();
  has_lines_ = lines_.has_line();
  if (!input_ended_ && !lines_.has_line() && !std::exchange(awaiting_input_, true)) {
    await(Socket::wait_read, &Connection::read);
  }
  if (!awaiting_output_) {
    outbox_->flush();
    awaiting_output_ = !outbox_->empty();
    if (awaiting_output_) await(Socket::wait_write, &Connection::on_writable);
  }
  // The flush may have found the reader gone.
  if (outbox_->state() != Outbox::State::kOpen) session_->abandon();

  if (input_ended_) session_->wake_when_idle();
  // It may never read its last events, and must not keep its names and memory until then.
  if (cut_off_ && session_->idle()) session_->close();
  if ((!input_ended_ && !session_->service().closing()) || !quiet()) return;
  finished_ = input_ended_ && !session_->watching();
  if (finished_) session_->close();
  on_quiet_(shared_from_this(), finished_);
}

void Connection::handle_lines() {
  for (int handled = 0; lines_.has_line() && session_->ready(); ++handled) {
    if (handled == kLinesPerTurn) {
      outbox_->wake();
      return;
    }
    LineBuffer::Line line = *lines_.take();
    if (line.loss == LineBuffer::Loss::kNone) {
      session_->handle_line(std::move(line.text), std::move(line.attached));
    } else {
      outbox_->send(error_event({}, refusal_of(line.loss, options_.max_line_bytes)));
    }
  }
}

void Connection::read() {
  awaiting_input_ = false;
  if (input_ended_) return;
  std::array<char, kReadBytes> block;
  Descriptor attached;
  has_lines_ = true;
  const ssize_t count = receive_with(socket_.native_handle(), block, attached);
  if (count > 0) {
    lines_.append({block.data(), static_cast<std::size_t>(count)}, std::move(attached));
  } else if (count == 0 || (errno != EAGAIN && errno != EINTR)) {
    lines_.finish();
    input_ended_ = true;
  }
}

void Connection::on_writable() { awaiting_output_ = false; }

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
