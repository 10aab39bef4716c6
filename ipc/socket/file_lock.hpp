#pragma once

#include <filesystem>

#include "ipc/socket/descriptor.hpp"

namespace launcher::ipc {

/// A lock between processes. Its file exists only while it is held.
class FileLock {
 public:
  /// Blocks until it has the lock. Throws kIoError.
  explicit FileLock(std::filesystem::path path);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  std::filesystem::path path_;
  Descriptor file_;
};

}  // namespace launcher::ipc
