#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "launcher/job.hpp"

namespace launcher::ipc {

/// Creates `folder`, so that a job is refused before it runs if its outputs have nowhere to go.
/// Throws kInvalidDag if a name is not a plain file name, or kIoError.
void prepare_output_folder(const std::filesystem::path& folder, std::span<const std::string> names);

/// Writes each output as NAME.npy, and returns the paths. Throws kIoError.
std::vector<std::filesystem::path> save_outputs(const std::filesystem::path& folder,
                                                std::span<const NamedArray> outputs);

}  // namespace launcher::ipc
