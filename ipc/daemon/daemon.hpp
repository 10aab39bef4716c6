#pragma once

#include <functional>

#include "ipc/daemon/options.hpp"
#include "ipc/socket/address.hpp"
#include "launcher/launcher.hpp"

namespace launcher::ipc {

struct DaemonOptions {
  Address address;
  LauncherOptions launcher;
  /// Called in each serving process. A plugin may start threads or CUDA as it loads, and the
  /// supervisor must have neither.
  std::function<Registry()> make_registry;
  ServerOptions server;
};

/// Runs the daemon until it is stopped. Returns its exit status: 0 after a stop, 1 if work had to
/// be abandoned, 2 if it could not start. The caller must have no other threads.
int run_daemon(const DaemonOptions& options);

}  // namespace launcher::ipc
