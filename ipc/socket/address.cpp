#include "ipc/socket/address.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "ipc/socket/descriptor.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

namespace fs = std::filesystem;

fs::path path_from_environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

fs::path default_folder() {
  // After su or sudo the variable may still name the other user's folder.
  const fs::path runtime = path_from_environment("XDG_RUNTIME_DIR");
  struct stat status{};
  if (runtime.is_absolute() && ::stat(runtime.c_str(), &status) == 0 &&
      status.st_uid == ::geteuid()) {
    return runtime / "launcher";
  }
  const fs::path temporary = path_from_environment("TMPDIR");
  return (temporary.is_absolute() ? temporary : "/tmp") / fmt::format("launcher-{}", ::geteuid());
}

}  // namespace

Address resolve_address(const std::string& option) {
  const fs::path named =
      option.empty() ? path_from_environment("LAUNCHER_SOCKET") : fs::path(option);
  if (!named.empty()) return {named};
  return {default_folder() / "launcher.sock", true};
}

void prepare_folder(const Address& address) {
  if (!address.is_default) return;
  const fs::path folder = address.path.parent_path();
  const std::string name = printable(folder.string());
  struct stat status{};
  if ((::mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) ||
      ::lstat(folder.c_str(), &status) != 0) {
    throw system_failure("cannot create " + name);
  }
  if (!S_ISDIR(status.st_mode) || status.st_uid != ::geteuid() ||
      (status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    throw Error(ErrorCode::kIoError,
                name + " must be a folder of yours with mode 700; fix it, or use --socket");
  }
}

}  // namespace launcher::ipc
