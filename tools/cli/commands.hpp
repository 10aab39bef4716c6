#pragma once

#include "tools/cli/arguments.hpp"
#include "tools/cli/exit_status.hpp"

// launcherctl's commands. They throw Error for what goes wrong on this side of the socket.
namespace launcher::cli {

// In this process: local.cpp.
ExitStatus run(const ControlArguments& arguments);
ExitStatus explain(const ControlArguments& arguments);
ExitStatus plan(const ControlArguments& arguments);
ExitStatus check(const ControlArguments& arguments);

// Through the daemon: remote.cpp.
ExitStatus submit(const ControlArguments& arguments);
ExitStatus status(const ControlArguments& arguments);
ExitStatus watch(const ControlArguments& arguments);
ExitStatus store(const ControlArguments& arguments);
ExitStatus fetch(const ControlArguments& arguments);
ExitStatus release(const ControlArguments& arguments);
ExitStatus cancel(const ControlArguments& arguments);
ExitStatus stop(const ControlArguments& arguments);

}  // namespace launcher::cli
