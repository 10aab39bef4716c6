#include "tools/cli/engine.hpp"

#include <cstdlib>

namespace launcher::cli {

Registry load_registry(const EngineArguments& arguments) {
  Registry registry;
  for (const std::string& plugin : arguments.plugins) registry.load_plugin(plugin);
  return registry;
}

void raise_hardware_queues() { ::setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*replace=*/0); }

}  // namespace launcher::cli
