#include "ipc/daemon/daemon.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <csignal>
#include <cstdlib>

#include "ipc/daemon/log.hpp"
#include "ipc/daemon/server.hpp"
#include "ipc/daemon/supervisor.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

constexpr int kCannotStart = 2;
/// For the serving process to release the device, once it has closed its connections.
constexpr std::chrono::seconds kExitTimeout{5};

void allow_many_descriptors() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

void log_start(const Listener& listener, const Launcher& launcher) {
  const DeviceInfo& device = launcher.device();
  log_info(fmt::format("listening on {}; device {} ({}), {} workers",
                       printable(listener.path().string()), device.name, device.description,
                       launcher.status().threads));
  if (!device.reason.empty()) log_info(fmt::format("chose {}: {}", device.name, device.reason));
  for (const std::string& warning : device.warnings) log_warning(warning);
}

int run_serving_process(const Listener& listener, const DaemonOptions& options, Ledger& ledger) {
  try {
    Service service(options.launcher, options.make_registry(), options.server.limits, ledger);
    const DeviceInfo& device = service.launcher().device();
    if (device.kind == DeviceKind::kCuda) {
      ledger.had_gpu = true;
    } else if (ledger.had_gpu) {
      throw Error(ErrorCode::kNoDevice, "the GPU has not come back: " + device.reason);
    }
    log_start(listener, service.launcher());
    ledger.ready = true;

    // Destructors would wait for abandoned work, or call into a dead driver.
    if (!serve(listener, service, options.server) || service.device_lost()) {
      std::_Exit(EXIT_FAILURE);
    }
    log_info("stopped");
    return EXIT_SUCCESS;
  } catch (...) {
    log_error(current_error().what());
    return kCannotStart;
  }
}

}  // namespace

int run_daemon(const DaemonOptions& options) {
  try {
    // The log may be a pipe whose reader has gone.
    std::signal(SIGPIPE, SIG_IGN);
    allow_many_descriptors();
    const Listener listener(options.address);
    return supervise(
        [&](Ledger& ledger) { return run_serving_process(listener, options, ledger); },
        listener.path().string() + ".jobs",
        options.server.stop_timeout + kDrainTimeout + kLastEventsTimeout + kExitTimeout);
  } catch (...) {
    log_error(current_error().what());
    return kCannotStart;
  }
}

}  // namespace launcher::ipc
