#pragma once

#include <filesystem>
#include <string>

namespace launcher::ipc {

/// Where a daemon listens.
struct Address {
  std::filesystem::path path;
  /// Nobody named it, so a client may start a daemon on it.
  bool is_default = false;
};

/// `option` unless it is empty, else $LAUNCHER_SOCKET, else this user's default socket.
Address resolve_address(const std::string& option);

/// Creates the default socket's folder. Throws kIoError if it is there and is not this user's
/// alone. A named socket's folder is left as it is.
void prepare_folder(const Address& address);

}  // namespace launcher::ipc
