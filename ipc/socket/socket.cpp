#include "ipc/socket/socket.hpp"

#include <fmt/core.h>

#include "launcher/text.hpp"

namespace launcher::ipc {

SocketName::SocketName(const std::filesystem::path& path) {
  const std::string& text = path.native();
  constexpr std::size_t kMaxBytes = sizeof(address_.sun_path) - 1;
  if (text.size() > kMaxBytes) {
    throw Error(ErrorCode::kInvalidArgument,
                fmt::format("the socket path {} is too long: it has {} bytes, and the limit is {}",
                            printable(text), text.size(), kMaxBytes));
  }
  address_.sun_family = AF_UNIX;
  text.copy(address_.sun_path, kMaxBytes);
}

Descriptor open_socket(int flags) {
  Descriptor socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
  if (!socket) throw system_failure("cannot create a socket");
  return socket;
}

bool peer_is_same_user(int socket) noexcept {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == ::geteuid();
}

}  // namespace launcher::ipc
