#pragma once

#include <sys/types.h>

#include <filesystem>

#include "ipc/socket/address.hpp"
#include "ipc/socket/descriptor.hpp"

namespace launcher::ipc {

/// A listening socket that only this user can open. It does not block.
class Listener {
 public:
  /// Replaces a socket that nobody listens on. Throws kIoError if somebody does, or if the path
  /// is another kind of file. It changes the umask for a moment, so make it before any thread.
  explicit Listener(const Address& address);
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;
  ~Listener() { withdraw(); }

  [[nodiscard]] int descriptor() const noexcept { return socket_.get(); }
  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }

  /// Removes the socket's file, unless it is another daemon's by now. Clients that are already
  /// waiting can still be accepted.
  void withdraw() const noexcept;

 private:
  std::filesystem::path path_;
  Descriptor socket_;
  ino_t inode_ = 0;
};

}  // namespace launcher::ipc
