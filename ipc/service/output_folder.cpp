#include "ipc/service/output_folder.hpp"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <system_error>

#include "ipc/socket/descriptor.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

namespace fs = std::filesystem;

// Each new folder is private until it has its own permissions.
void create_folders(const fs::path& folder, fs::perms umask) {
  std::error_code ignored;
  fs::path made;
  for (const fs::path& part : folder) {
    made /= part;
    if (::mkdir(made.c_str(), S_IRWXU) != 0) continue;
    const fs::perms inherited = fs::status(made, ignored).permissions() & fs::perms::set_gid;
    fs::permissions(made, inherited | (fs::perms::all & ~umask), ignored);
  }
}

fs::path output_file(const fs::path& folder, const std::string& name) {
  const std::string file = name + ".npy";
  const auto refuse = [&](std::string_view cause) {
    return Error(ErrorCode::kInvalidDag,
                 fmt::format("output {} cannot be saved as a file: {}", quote(name), cause));
  };
  if (file.find('/') != std::string::npos) throw refuse(R"(its name has a "/")");
  if (file.find('\0') != std::string::npos) throw refuse("its name has a null character");
  if (file.size() > NAME_MAX) throw refuse("its name is too long");
  return folder / file;
}

}  // namespace

std::vector<fs::path> output_files(const fs::path& folder, std::span<const std::string> names) {
  std::vector<fs::path> files;
  files.reserve(names.size());
  for (const std::string& name : names) files.push_back(output_file(folder, name));
  return files;
}

void prepare_output_folder(const fs::path& folder, std::span<const std::string> names,
                           std::optional<fs::perms> umask) {
  for (const std::string& name : names) output_file(folder, name);
  const std::string action = "cannot write outputs to " + quote(folder.string());
  std::error_code failure;
  if (umask) create_folders(folder, *umask);
  // This also says why, if those could not be made.
  fs::create_directories(folder, failure);
  if (failure) throw Error(ErrorCode::kIoError, action + ": " + failure.message());
  if (::access(folder.c_str(), W_OK | X_OK) != 0) throw system_failure(action);
}

std::vector<fs::path> save_outputs(const fs::path& folder, std::span<const NamedArray> outputs,
                                   const SaveOptions& options) {
  std::vector<fs::path> files;
  for (const NamedArray& output : outputs) {
    files.push_back(output_file(folder, output.name));
    save_npy(files.back(), output.array, options);
  }
  return files;
}

}  // namespace launcher::ipc
