#pragma once

#include <atomic>
#include <boost/asio/io_context.hpp>
#include <boost/asio/local/stream_protocol.hpp>
#include <functional>
#include <memory>

#include "ipc/daemon/options.hpp"
#include "ipc/daemon/outbox.hpp"
#include "ipc/protocol/line_buffer.hpp"
#include "ipc/service/session.hpp"
#include "ipc/socket/descriptor.hpp"

namespace launcher::ipc {

/// Moves one client's lines between its socket and its session. It lives on the thread of its
/// io_context; any other may ask working() and quiet(). It must be owned by a shared_ptr.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  /// `finished` means that it is quiet, and no request can follow.
  using Observer = std::function<void(std::shared_ptr<Connection>, bool finished)>;

  /// `socket` must not block. `on_quiet` is called once it is finished, and before that whenever
  /// it falls quiet while the service is closing.
  Connection(boost::asio::io_context& io, Descriptor socket, Service& service,
             const ServerOptions& options, Observer on_quiet);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  /// Closes the socket.
  ~Connection();

  /// Any thread may call it.
  void start();
  [[nodiscard]] boost::asio::io_context& io() const noexcept { return io_; }

  /// It has a request in hand or an open job.
  [[nodiscard]] bool working() const { return !session_->idle(); }
  /// Everything that it has read is answered, and the answers are written.
  [[nodiscard]] bool quiet() const { return !has_lines_ && !working() && outbox_->empty(); }

 private:
  using Socket = boost::asio::local::stream_protocol::socket;

  /// Does whatever has become possible, and waits for whatever is not.
  void advance();
  void post_advance();
  void handle_lines();
  void read();
  void on_writable();
  void on_hangup();
  void cut_off();
  void await(Socket::wait_type event, void (Connection::*then)());

  boost::asio::io_context& io_;
  Socket socket_;
  const ServerOptions& options_;
  Observer on_quiet_;
  LineBuffer lines_;
  std::atomic<bool> has_lines_{false};
  const std::shared_ptr<Outbox> outbox_;
  const std::shared_ptr<Session> session_;
  bool awaiting_input_ = false;
  bool awaiting_output_ = false;
  bool input_ended_ = false;
  bool cut_off_ = false;
  bool finished_ = false;
};

}  // namespace launcher::ipc
