#include <fmt/core.h>

#include "launcher/operation.hpp"
#include "launcher/text.hpp"
#include "ops/shared_library.hpp"

namespace launcher {

void Registry::load_plugin(const std::filesystem::path& library) {
  try {
    // A bare name would be looked for on the loader's path, not in the current folder.
    const ops::SharedLibrary plugin(std::filesystem::absolute(library),
                                    ErrorCode::kInvalidArgument);
    const int built_for = plugin.find<int()>("launcher_plugin_interface")();
    if (built_for != kPluginInterface) {
      throw Error(ErrorCode::kInvalidArgument,
                  fmt::format("it was built for interface {}, and this is {}; build it again",
                              built_for, kPluginInterface));
    }
    Registry extended = *this;
    plugin.find<void(Registry&)>("launcher_register")(extended);
    *this = std::move(extended);
  } catch (...) {
    throw Error(ErrorCode::kInvalidArgument,
                fmt::format("cannot load the plugin {}: {}", quote(library.string()),
                            current_error().what()));
  }
}

}  // namespace launcher
