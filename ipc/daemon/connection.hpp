#pragma once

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

/// Moves one client's lines between its socket and its session. Only the socket thread uses it,
/// and it must be owned by a shared_ptr.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  using Observer = std::function<void(const std::shared_ptr<Connection>&)>;

  /// `socket` must not block. `on_progress` is called whenever quiet() or finished() may have
  /// become true.
  Connection(boost::asio::io_context& io, Descriptor socket, const ServerOptions& options,
             Observer on_progress);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  /// Closes the socket.
  ~Connection();

  void start(Service& service);

  /// It has a request in hand or an open job.
  [[nodiscard]] bool working() const { return !session_->idle(); }
  /// Everything that it has read is answered, and the answers are written.
  [[nodiscard]] bool quiet() const { return !lines_.has_line() && !working() && outbox_->empty(); }
  /// It is quiet, and no request can follow.
  [[nodiscard]] bool finished() const { return input_ended_ && quiet(); }

 private:
  using Socket = boost::asio::local::stream_protocol::socket;

  /// Does whatever has become possible, and waits for whatever is not.
  void advance();
  void handle_lines();
  void read();
  void on_writable();
  void on_hangup();
  void cut_off();
  void await(Socket::wait_type event, void (Connection::*then)());

  boost::asio::io_context& io_;
  Socket socket_;
  const ServerOptions& options_;
  Observer on_progress_;
  LineBuffer lines_;
  std::shared_ptr<Outbox> outbox_;
  std::shared_ptr<Session> session_;
  bool awaiting_input_ = false;
  bool awaiting_output_ = false;
  bool input_ended_ = false;
  bool cut_off_ = false;
};

}  // namespace launcher::ipc
