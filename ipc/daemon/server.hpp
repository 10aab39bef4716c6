#pragma once

#include "ipc/daemon/options.hpp"
#include "ipc/service/service.hpp"
#include "ipc/socket/listener.hpp"

namespace launcher::ipc {

/// Serves clients, and blocks until SIGTERM, a `stop` request, the idle timeout or the
/// loss of the device, and then until the open jobs have ended and been reported.
///
/// Returns false if it gave up on some work instead. The process must then exit without
/// destroying `service`, which would wait for that work.
[[nodiscard]] bool serve(const Listener& listener, Service& service, const ServerOptions& options);

}  // namespace launcher::ipc
