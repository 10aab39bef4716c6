#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "ipc/daemon/options.hpp"
#include "ipc/protocol/requests.hpp"
#include "tools/cli/engine.hpp"
#include "tools/cli/exit_status.hpp"

namespace launcher::cli {

struct DaemonArguments {
  std::string socket;
  EngineArguments engine;
  ipc::ServerOptions server;
};

enum class Command : std::uint8_t { kSubmit, kRun, kPlan, kCheck, kStatus, kCancel, kStop };

struct ControlArguments {
  Command command = Command::kStatus;
  std::string dag;
  std::string socket;
  EngineArguments engine;
  Mode mode = Mode::kAuto;
  std::int64_t repeat = 1;
  std::string out;
  std::int64_t job = 0;
  bool json = false;
  bool dot = false;
};

/// Each gives the arguments, or prints the help, the version or a mistake and gives the status to
/// exit with.
std::variant<DaemonArguments, ExitStatus> parse_daemon_arguments(int argc, char** argv);
std::variant<ControlArguments, ExitStatus> parse_control_arguments(int argc, char** argv);

}  // namespace launcher::cli
