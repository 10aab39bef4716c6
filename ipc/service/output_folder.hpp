#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "launcher/format.hpp"
#include "launcher/job.hpp"

namespace launcher::ipc {

/// Where outputs are saved. Throws kInvalidDag for a name that is not a plain file name.
std::vector<std::filesystem::path> output_files(const std::filesystem::path& folder,
                                                std::span<const std::string> names);

/// Creates `folder`, so that a job is refused before it runs if its outputs have nowhere to go.
/// `umask` stands in for the process's. Throws as output_files() does, or kIoError.
void prepare_output_folder(const std::filesystem::path& folder, std::span<const std::string> names,
                           std::optional<std::filesystem::perms> umask = {});

/// Writes each output as NAME.npy, and returns the paths. Throws kIoError.
std::vector<std::filesystem::path> save_outputs(const std::filesystem::path& folder,
                                                std::span<const NamedArray> outputs,
                                                const SaveOptions& options = {});

}  // namespace launcher::ipc
