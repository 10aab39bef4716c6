#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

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
  kFetch,
  kRelease,
  kStop
};

/// One `--input NAME=FILE[:KEY]`.
struct InputArgument {
  std::string name;
  std::filesystem::path file;
  std::optional<std::string> key;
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
  std::vector<InputArgument> inputs;
  /// External buffers, each with the named buffer that is its memory.
  std::vector<std::pair<std::string, std::string>> bindings;
  /// A named buffer, and the file for it.
  std::string name;
  std::string file;
  std::string dtype;
  bool replace = false;
  std::int64_t job = 0;
  bool json = false;
  bool dot = false;
  bool passes = false;
};

/// FILE or FILE:KEY. A file whose own name has a colon is taken whole.
InputArgument input_from(std::string name, const std::string& text);

/// Each gives the arguments, or prints the help, the version or a mistake and gives the status to
/// exit with.
std::variant<DaemonArguments, ExitStatus> parse_daemon_arguments(int argc, char** argv);
std::variant<ControlArguments, ExitStatus> parse_control_arguments(int argc, char** argv);

}  // namespace launcher::cli
