#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "ops/kernel/module.hpp"

namespace launcher::ops {

/// What changes whenever a file does. It is all zeros for a file that is not there.
struct FileStamp {
  std::uint64_t inode = 0;
  std::int64_t size_bytes = 0;
  std::chrono::nanoseconds changed{};

  bool operator==(const FileStamp&) const = default;
};

/// The files that some code came from.
class Provenance {
 public:
  /// Call it before reading `file`, or on finding it missing.
  void note(const std::filesystem::path& file);
  /// True only if reading the files again would give the same.
  [[nodiscard]] bool is_current() const;

 private:
  std::vector<std::pair<std::filesystem::path, FileStamp>> files_;
  /// A file was so new that a second change could carry the same time.
  bool doubtful_ = false;
};

/// These read code and all that it includes with quotes. They throw kInvalidDag.
KernelCode snapshot_file(const std::filesystem::path& file, Provenance& provenance);
KernelCode snapshot_source(const std::string& source, const std::filesystem::path& directory,
                           Provenance& provenance);

}  // namespace launcher::ops
