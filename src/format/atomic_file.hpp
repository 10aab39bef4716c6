#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

#include "format/open_file.hpp"

namespace launcher::format {

/// A file that takes its name only once it is complete. It keeps the permissions of a file that it
/// replaces. Each call throws kIoError.
class AtomicFile {
 public:
  explicit AtomicFile(std::filesystem::path target);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path draft_;
  OpenFile file_;
  bool committed_ = false;
};

}  // namespace launcher::format
