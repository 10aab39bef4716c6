#include "ipc/socket/socket.hpp"

#include <fmt/core.h>

#include <array>
#include <cstring>
#include <fstream>

#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

/// A message with room for exactly one descriptor. The kernel closes any more that arrive.
struct Message {
  Message(char* bytes, std::size_t size_bytes) : part{bytes, size_bytes} {}

  iovec part;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr header{.msg_iov = &part,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = CMSG_LEN(sizeof(int))};
};

}  // namespace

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

ssize_t send_with(int socket, std::string_view bytes, int descriptor) {
  if (descriptor < 0) return ::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL);
  Message message(const_cast<char*>(bytes.data()), bytes.size());
  message.header.msg_controllen = message.control.size();
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(sizeof(int));
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof(int));
  return ::sendmsg(socket, &message.header, MSG_NOSIGNAL);
}

ssize_t receive_with(int socket, std::span<char> block, Descriptor& attached) {
  Message message(block.data(), block.size());
  const ssize_t count = ::recvmsg(socket, &message.header, MSG_CMSG_CLOEXEC);
  const cmsghdr* rights = count > 0 ? CMSG_FIRSTHDR(&message.header) : nullptr;
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS &&
      rights->cmsg_len >= CMSG_LEN(sizeof(int))) {
    int descriptor = -1;
    std::memcpy(&descriptor, CMSG_DATA(rights), sizeof(int));
    attached = Descriptor(descriptor);
  }
  return count;
}

bool peer_is_same_user(int socket) noexcept {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == ::geteuid();
}

pid_t peer_process(int socket) noexcept {
  ucred peer{};
  socklen_t size = sizeof(peer);
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 ? peer.pid : 0;
}

std::filesystem::perms umask_of(pid_t process) {
  using std::filesystem::perms;
  constexpr std::string_view kField = "Umask:";
  std::ifstream status(fmt::format("/proc/{}/status", process));
  for (std::string line; std::getline(status, line);) {
    if (!line.starts_with(kField)) continue;
    return static_cast<perms>(std::stoi(line.substr(kField.size()), nullptr, 8));
  }
  return perms::group_all | perms::others_all;
}

}  // namespace launcher::ipc
