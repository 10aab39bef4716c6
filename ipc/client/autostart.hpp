#pragma once

#include <chrono>
#include <filesystem>

#include "ipc/client/client.hpp"
#include "ipc/socket/address.hpp"

namespace launcher::ipc {

/// How long a daemon that a client started stays without clients.
inline constexpr std::chrono::seconds kAutostartIdleExit{300};

struct Attached {
  Client client;
  /// If this call started the daemon, the file that it logs to.
  std::filesystem::path started_log;
};

/// Connects. If the address is the default one and nobody listens, it first starts `program` as a
/// daemon that outlives this process; callers that race start one between them.
/// Throws ConnectionError or kInvalidArgument.
Attached connect_or_start(const Address& address, const std::filesystem::path& program);

}  // namespace launcher::ipc
