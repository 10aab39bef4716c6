#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <filesystem>
#include <span>
#include <string_view>

#include "ipc/socket/descriptor.hpp"

namespace launcher::ipc {

/// A path in the form that bind() and connect() take.
class SocketName {
 public:
  /// Throws kInvalidArgument if the path is too long for a socket.
  explicit SocketName(const std::filesystem::path& path);

  [[nodiscard]] const sockaddr* get() const noexcept {
    return reinterpret_cast<const sockaddr*>(&address_);
  }
  static constexpr socklen_t kSizeBytes = sizeof(sockaddr_un);

 private:
  sockaddr_un address_{};
};

/// A Unix stream socket that child programs do not inherit. Throws kIoError.
Descriptor open_socket(int flags = 0);

/// As send(), with a copy of `descriptor` for the receiver unless it is negative.
ssize_t send_with(int socket, std::string_view bytes, int descriptor);
/// As recv(). If descriptors came with the bytes, `attached` gets the first.
ssize_t receive_with(int socket, std::span<char> block, Descriptor& attached);

/// Whether the process at the other end belongs to this process's user.
bool peer_is_same_user(int socket) noexcept;
/// The process that connected, or 0 if this one cannot see it.
pid_t peer_process(int socket) noexcept;
/// Its umask now. If that cannot be read, one that keeps new files private.
std::filesystem::perms umask_of(pid_t process);

}  // namespace launcher::ipc
