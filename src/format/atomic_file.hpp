#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

#include "format/open_file.hpp"

namespace launcher::format {

/// Throws kIoError.
[[noreturn]] void cannot_write(const std::filesystem::path& file, std::string_view cause);
/// The same with errno for the cause, unless a call `succeeded`.
void require_written(bool succeeded, const std::filesystem::path& file);

/// A file that has no name until it is complete, so that not even a killed process leaves a part.
/// Where the file system cannot do that, it is a hidden draft, and a later save to that folder
/// removes it. It keeps the permissions of a file that it replaces. Each call throws kIoError.
class AtomicFile {
 public:
  /// `umask` stands in for the process's.
  AtomicFile(std::filesystem::path target, std::optional<std::filesystem::perms> umask);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  void commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path draft_;
  OpenFile file_;
  bool is_at_draft_ = false;
};

/// Removes the drafts in `folder` whose writers have died.
void remove_dead_drafts(const std::filesystem::path& folder);

}  // namespace launcher::format
