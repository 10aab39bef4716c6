#include <variant>

#include "ipc/client/client.hpp"
#include "ipc/protocol/events.hpp"
#include "tools/cli/arguments.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/console.hpp"

namespace launcher::cli {
namespace {

ExitStatus dispatch(const ControlArguments& arguments) {
  switch (arguments.command) {
    case Command::kSubmit:
      return submit(arguments);
    case Command::kRun:
      return run(arguments);
    case Command::kExplain:
      return explain(arguments);
    case Command::kPlan:
      return plan(arguments);
    case Command::kCheck:
      return check(arguments);
    case Command::kStatus:
      return status(arguments);
    case Command::kWatch:
      return watch(arguments);
    case Command::kStore:
      return store(arguments);
    case Command::kFetch:
      return fetch(arguments);
    case Command::kRelease:
      return release(arguments);
    case Command::kCancel:
      return cancel(arguments);
    case Command::kStop:
      return stop(arguments);
  }
  return kBadInput;
}

void report(const Error& error, const ControlArguments& arguments) {
  if (arguments.json) print(ipc::error_event({}, error));
  print_error(error.what());
}

ExitStatus execute(const ControlArguments& arguments) {
  try {
    return dispatch(arguments);
  } catch (const ipc::ConnectionError& error) {
    report(error, arguments);
    return kNoDaemon;
  } catch (...) {
    const Error error = current_error(ErrorCode::kIoError);
    report(error, arguments);
    return exit_status_of_refusal(to_string(error.code()));
  }
}

}  // namespace
}  // namespace launcher::cli

int main(int argc, char** argv) {
  using namespace launcher::cli;

  const auto parsed = parse_control_arguments(argc, argv);
  const auto* arguments = std::get_if<ControlArguments>(&parsed);
  if (arguments == nullptr) return *std::get_if<ExitStatus>(&parsed);

  const ExitStatus outcome = execute(*arguments);
  if (flush_output()) return outcome;
  print_error("could not write all of the output");
  return outcome == kDone ? kFailed : outcome;
}
