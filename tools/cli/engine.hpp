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

/// Lets 32 streams make progress at once instead of CUDA's default of 8, unless the user chose a
/// number. CUDA reads it once, so call it before loading plugins or opening the device.
void raise_hardware_queues();

}  // namespace launcher::cli
