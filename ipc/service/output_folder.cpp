#include "ipc/service/output_folder.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <climits>
#include <system_error>

#include "ipc/socket/descriptor.hpp"
#include "launcher/format.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

namespace fs = std::filesystem;

std::string file_name(const std::string& output) {
  std::string name = output + ".npy";
  const auto refuse = [&](std::string_view cause) {
    return Error(ErrorCode::kInvalidDag,
                 fmt::format("output {} cannot be saved as a file: {}", quote(output), cause));
  };
  if (name.find('/') != std::string::npos) throw refuse(R"(its name has a "/")");
  if (name.find('\0') != std::string::npos) throw refuse("its name has a null character");
  if (name.size() > NAME_MAX) throw refuse("its name is too long");
  return name;
}

}  // namespace

void prepare_output_folder(const fs::path& folder, std::span<const std::string> names) {
  for (const std::string& name : names) file_name(name);
  const std::string action = "cannot write outputs to " + quote(folder.string());
  std::error_code failure;
  fs::create_directories(folder, failure);
  if (failure) throw Error(ErrorCode::kIoError, action + ": " + failure.message());
  if (::access(folder.c_str(), W_OK | X_OK) != 0) throw system_failure(action);
}

std::vector<fs::path> save_outputs(const fs::path& folder, std::span<const NamedArray> outputs) {
  std::vector<fs::path> files;
  for (const NamedArray& output : outputs) {
    files.push_back(folder / file_name(output.name));
    save_npy(files.back(), output.array);
  }
  return files;
}

}  // namespace launcher::ipc
