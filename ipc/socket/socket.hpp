#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <filesystem>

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

/// Whether the process at the other end belongs to this process's user.
bool peer_is_same_user(int socket) noexcept;

}  // namespace launcher::ipc
