#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "ipc/protocol/line_buffer.hpp"
#include "ipc/protocol/requests.hpp"
#include "ipc/socket/descriptor.hpp"

namespace launcher::ipc {

/// There is no daemon that this user can talk to, or it was lost.
class ConnectionError : public Error {
 public:
  explicit ConnectionError(const std::string& message) : Error(ErrorCode::kIoError, message) {}
};

/// One connection to a daemon. Destroying it cancels the jobs that it submitted.
/// One thread may send while another receives.
class Client {
 public:
  /// Throws ConnectionError, also if the daemon is another user's, or kInvalidArgument.
  static Client connect(const std::filesystem::path& socket);
  /// The same, but gives nothing if nobody listens there.
  static std::optional<Client> try_connect(const std::filesystem::path& socket);

  /// Does not wait for the answer, so requests can be pipelined. If the daemon is gone, receive()
  /// says so, after whatever it had sent.
  void send(const Request& request, const RequestId& id = {});
  void send_bytes(std::string_view bytes);
  /// Says that no more requests follow. The daemon answers the earlier ones, then closes.
  void finish_sending();

  /// The next event's line, without the line break. Throws ConnectionError after the last.
  std::string receive();
  /// The same, but gives nothing if `timeout` passes in silence or a signal arrives.
  std::optional<std::string> receive_for(std::chrono::milliseconds timeout);
  /// Drops events until the daemon closes the connection.
  void wait_until_closed();

 private:
  Client(Descriptor socket, std::string name);

  /// Blocks for more bytes. False at the end of the stream.
  bool read_more();
  void require_more();

  Descriptor socket_;
  std::string name_;
  LineBuffer lines_;
};

}  // namespace launcher::ipc
