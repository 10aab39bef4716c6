#include <variant>

#include "ipc/daemon/daemon.hpp"
#include "tools/cli/arguments.hpp"

int main(int argc, char** argv) {
  using namespace launcher;

  const auto parsed = cli::parse_daemon_arguments(argc, argv);
  const auto* arguments = std::get_if<cli::DaemonArguments>(&parsed);
  if (arguments == nullptr) return *std::get_if<cli::ExitStatus>(&parsed);

  cli::set_up_process();
  return ipc::run_daemon({.address = ipc::resolve_address(arguments->socket),
                          .launcher = arguments->engine.launcher,
                          .make_registry = [&] { return cli::load_registry(arguments->engine); },
                          .server = arguments->server});
}
