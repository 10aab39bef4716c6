#pragma once

#include <string>
#include <vector>

#include "launcher/launcher.hpp"

namespace launcher::cli {

/// The options of a program that runs jobs itself.
struct EngineArguments {
  LauncherOptions launcher;
  std::vector<std::string> plugins;
};

/// The built-in operations and those of the plugins. Throws kInvalidArgument.
Registry load_registry(const EngineArguments& arguments);

/// Sets what belongs to the whole process, and so is not the library's to set. Call it before
/// loading plugins, opening the device or starting a thread.
void set_up_process();

}  // namespace launcher::cli
