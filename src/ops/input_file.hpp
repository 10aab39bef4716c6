#pragma once

#include <cstddef>
#include <filesystem>
#include <fstream>
#include <string>

namespace launcher::ops {

/// Opens a file that a graph names. Anything but a regular file is refused, since a pipe or a
/// device could block, or never end. Throws kInvalidDag, with the path and the cause.
std::ifstream open_input(const std::filesystem::path& file);

/// The rest of `input`, which was opened from `file`. Throws kInvalidDag past `max_bytes`.
std::string read_all(std::istream& input, const std::filesystem::path& file, std::size_t max_bytes);

}  // namespace launcher::ops
