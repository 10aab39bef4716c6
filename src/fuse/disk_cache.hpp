#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace launcher::fuse {

/// Compiled code, a file for each key. Any threads and processes may share a folder. Whatever goes
/// wrong is a miss: a file that is damaged or another key's, or a folder that cannot be used or
/// that other users can write to.
class DiskCache {
 public:
  /// Past either, the files that were used longest ago are removed.
  static constexpr std::size_t kMaxFiles = 1024;
  static constexpr std::size_t kMaxBytes = std::size_t{256} << 20U;

  /// With an empty path, nothing is kept.
  explicit DiskCache(std::filesystem::path folder) : folder_(std::move(folder)) {}

  /// $LAUNCHER_CACHE_DIR, else $XDG_CACHE_HOME/launcher, else $HOME/.cache/launcher.
  static std::filesystem::path default_folder();

  [[nodiscard]] std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, std::string_view value) const;

 private:
  [[nodiscard]] std::filesystem::path file_for(std::string_view key) const;
  [[nodiscard]] bool is_ours() const;
  void prune() const;

  std::filesystem::path folder_;
};

}  // namespace launcher::fuse
