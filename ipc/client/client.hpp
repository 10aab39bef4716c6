#pragma once

#include <chrono>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "ipc/client/event.hpp"
#include "ipc/protocol/line_buffer.hpp"
#include "ipc/protocol/requests.hpp"
#include "ipc/socket/descriptor.hpp"

namespace launcher::ipc {

/// There is no daemon that this user can talk to, or it was lost.
class ConnectionError : public Error {
 public:
  explicit ConnectionError(const std::string& message) : Error(ErrorCode::kIoError, message) {}
};

/// One connection to a daemon. Destroying it cancels its jobs, and releases what it holds.
/// Threads may share it: their call()s take turns, lines are sent whole, and each event goes to one
/// receiver. In a forked child, sending throws kUnsupported: connect again there.
class Client {
 public:
  /// Throws ConnectionError, also if the daemon is another user's, or kInvalidArgument.
  static Client connect(const std::filesystem::path& socket);
  /// The same, but gives nothing if nobody listens there.
  static std::optional<Client> try_connect(const std::filesystem::path& socket);

  /// Does not wait for the answer, so requests can be pipelined. If the daemon is gone, receive()
  /// says so, after whatever it had sent.
  void send(const Request& request, const RequestId& id = {});
  /// With a `descriptor`, the bytes must be one line.
  void send_bytes(std::string_view bytes, int descriptor = -1);
  /// Says that no more requests follow. The daemon answers the earlier ones, then closes.
  void finish_sending();

  /// The next event's line, without the line break. Throws ConnectionError after the last.
  std::string receive();
  /// The same, but gives nothing if `timeout` passes in silence or a signal arrives.
  std::optional<std::string> receive_for(std::chrono::milliseconds timeout);

  /// Sends a request, and gives the last event that answers it. No send() may be unanswered.
  /// Throws the Error of a refusal, but not that of a job.
  Event call(const Request& request, int descriptor = -1);
  /// The handle of a DAG, for RunRequest.
  std::int64_t prepare(DagSource dag) {
    return call(PrepareRequest{std::move(dag)}).integer("handle");
  }
  /// The handle of the memory behind SharedMemory::descriptor(), for Place.
  std::int64_t share(int descriptor, bool pin = false) {
    return call(ShareRequest{.pin = pin}, descriptor).integer("handle");
  }

  /// Drops events until the daemon closes the connection.
  void wait_until_closed();

 private:
  struct Locks {
    std::mutex calling;
    std::mutex sending;
    std::mutex receiving;  // Guards lines_.
  };

  Client(Descriptor socket, std::string name);

  void require_own_process() const;
  /// Blocks for more bytes. False at the end of the stream.
  bool read_more();
  void require_more();
  /// Just after a lone request, since waking takes longer than many jobs. A client that pipelines
  /// would only take a core from the daemon. Returns whether input came.
  bool spin_for_input();

  Descriptor socket_;
  std::string name_;
  pid_t process_ = ::getpid();
  std::unique_ptr<Locks> locks_ = std::make_unique<Locks>();
  LineBuffer lines_;
  // The sender and the receiver share these, through atomic_ref, so that a client can be moved.
  std::chrono::steady_clock::time_point spin_end_;
  bool has_read_ = true;  // Since the last request.
};

}  // namespace launcher::ipc
