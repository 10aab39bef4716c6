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

enum class Command : std::uint8_t {
  kSubmit,
  kRun,
  kExplain,
  kPlan,
  kCheck,
  kStatus,
  kWatch,
  kCancel,
  kStore,
  kRelease,
  kStop
};

struct ControlArguments {
  Command command = Command::kStatus;
  std::string dag;
  std::string socket;
  EngineArguments engine;
  /// Without its paths, which are as given in `out` and `trace`.
  ipc::RunSettings settings;
  std::string out;
  std::string trace;
  std::string svg;
  std::string evidence;
  /// A named buffer, and the .npy file for it.
  std::string name;
  std::string file;
  std::int64_t job = 0;
  bool json = false;
  bool dot = false;
};

/// Each gives the arguments, or prints the help, the version or a mistake and gives the status to
/// exit with.
std::variant<DaemonArguments, ExitStatus> parse_daemon_arguments(int argc, char** argv);
std::variant<ControlArguments, ExitStatus> parse_control_arguments(int argc, char** argv);

}  // namespace launcher::cli
