#pragma once

#include <chrono>
#include <cstddef>

namespace launcher::ipc {

inline constexpr std::size_t kMebibyte = std::size_t{1} << 20U;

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
};

/// How long cancelled or faulted jobs get to end, and their clients to read that they did.
inline constexpr std::chrono::seconds kLastEventsTimeout{3};

}  // namespace launcher::ipc
