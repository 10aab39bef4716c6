#pragma once

#include <chrono>
#include <cstddef>

#include "ipc/service/limits.hpp"

namespace launcher::ipc {

/// What a client may cost the daemon, and when the daemon ends.
struct ServerOptions {
  /// A longer request is refused.
  std::size_t max_line_bytes = 64 * kMebibyte;
  /// A client with more events waiting for it is cut off.
  std::size_t max_unread_bytes = 256 * kMebibyte;
  /// Further connections are refused.
  std::size_t max_clients = 1024;
  /// How long accepted jobs may go on after a stop, before they are cancelled.
  std::chrono::milliseconds stop_timeout = std::chrono::seconds(30);
  /// Exit after this long without a client. Zero means never.
  std::chrono::milliseconds idle_exit{0};
  Limits limits;
};

/// How long the jobs that a stop cancelled get to end, before the device is given up.
inline constexpr std::chrono::seconds kDrainTimeout{2};
/// How long clients then get to read how their jobs ended. It is all that a client which does not
/// read can add to a restart.
inline constexpr std::chrono::seconds kLastEventsTimeout{1};

}  // namespace launcher::ipc
