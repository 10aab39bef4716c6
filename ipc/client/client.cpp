#include "ipc/client/client.hpp"

#include <poll.h>

#include <array>
#include <atomic>
#include <limits>
#include <utility>

#include "ipc/socket/socket.hpp"
#include "launcher/text.hpp"
#include "sync/spin.hpp"

namespace launcher::ipc {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t kReadBytes = 65536;
constexpr std::chrono::milliseconds kSpinTime{1};

bool is_readable(int socket, std::chrono::milliseconds timeout) {
  pollfd readable{.fd = socket, .events = POLLIN};
  return ::poll(&readable, 1, static_cast<int>(timeout.count())) > 0;
}

}  // namespace

Client::Client(Descriptor socket, std::string name)
    : socket_(std::move(socket)),
      name_(std::move(name)),
      lines_(std::numeric_limits<std::size_t>::max()) {}

std::optional<Client> Client::try_connect(const std::filesystem::path& socket) {
  const SocketName address(socket);
  std::string name = printable(socket.string());
  Descriptor connection = open_socket();
  while (::connect(connection.get(), address.get(), SocketName::kSizeBytes) != 0) {
    if (errno == ENOENT || errno == ECONNREFUSED) return std::nullopt;
    if (errno != EINTR) throw ConnectionError(system_failure("cannot connect to " + name).what());
  }
  if (!peer_is_same_user(connection.get())) {
    throw ConnectionError("the daemon on " + name + " belongs to another user");
  }
  return Client(std::move(connection), std::move(name));
}

Client Client::connect(const std::filesystem::path& socket) {
  if (std::optional<Client> client = try_connect(socket)) return std::move(*client);
  throw ConnectionError("no daemon is listening on " + printable(socket.string()) +
                        " (launcherd starts one)");
}

void Client::send(const Request& request, const RequestId& id) {
  send_bytes(encode_request(request, id));
}

void Client::require_own_process() const {
  if (::getpid() == process_) return;
  throw Error(ErrorCode::kUnsupported,
              "this connection is shared with the process that forked this one, so their answers "
              "would mix; connect again");
}

void Client::send_bytes(std::string_view bytes, int descriptor) {
  require_own_process();
  const std::scoped_lock lock(locks_->sending);
  const bool is_alone =
      std::atomic_ref(has_read_).exchange(false) && bytes.find('\n') + 1 == bytes.size();
  std::atomic_ref(spin_end_).store(is_alone ? Clock::now() + kSpinTime : Clock::time_point());
  while (!bytes.empty()) {
    const ssize_t sent = send_with(socket_.get(), bytes, descriptor);
    if (sent >= 0) {
      descriptor = -1;
      bytes.remove_prefix(static_cast<std::size_t>(sent));
    } else if (errno == EPIPE || errno == ECONNRESET) {
      return;
    } else if (errno != EINTR) {
      throw ConnectionError(system_failure("cannot write to " + name_).what());
    }
  }
}

void Client::finish_sending() {
  require_own_process();
  ::shutdown(socket_.get(), SHUT_WR);
}

std::string Client::receive() {
  const std::scoped_lock lock(locks_->receiving);
  while (!lines_.has_line()) {
    spin_for_input();
    require_more();
  }
  return lines_.take_text();
}

std::optional<std::string> Client::receive_for(std::chrono::milliseconds timeout) {
  const std::scoped_lock lock(locks_->receiving);
  while (!lines_.has_line()) {
    const bool came_soon = timeout.count() != 0 && spin_for_input();
    if (!came_soon && !is_readable(socket_.get(), timeout)) return std::nullopt;
    require_more();
  }
  return lines_.take_text();
}

Event Client::call(const Request& request, int descriptor) {
  require_own_process();
  const std::scoped_lock lock(locks_->calling);
  send_bytes(encode_request(request), descriptor);
  while (true) {
    Event event(receive());
    if (event.kind() == "error") throw event.error();
    if (event.is_last()) return event;
  }
}

void Client::wait_until_closed() {
  const std::scoped_lock lock(locks_->receiving);
  while (read_more()) {
    while (lines_.has_line()) lines_.take();
  }
}

bool Client::spin_for_input() {
  const Clock::duration left = std::atomic_ref(spin_end_).load() - Clock::now();
  return left.count() > 0 && spin_until(left, [this] { return is_readable(socket_.get(), {}); });
}

bool Client::read_more() {
  std::array<char, kReadBytes> block;
  const ssize_t count = ::recv(socket_.get(), block.data(), block.size(), 0);
  if (count <= 0) return count < 0 && errno == EINTR;
  std::atomic_ref(has_read_).store(true);
  lines_.append({block.data(), static_cast<std::size_t>(count)});
  return true;
}

void Client::require_more() {
  if (!read_more()) throw ConnectionError("lost the connection to the daemon on " + name_);
}

}  // namespace launcher::ipc
