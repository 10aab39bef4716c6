#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace launcher::disk {

/// Values of one kind, a file for each key. Any threads and processes may share a folder. Whatever
/// goes wrong is a miss: a file that is damaged or another key's, or a folder that cannot be used
/// or that other users can write to.
class Cache {
 public:
  /// Past either, the files of this kind that were used longest ago are removed.
  static constexpr std::size_t kMaxFiles = 1024;
  static constexpr std::size_t kMaxBytes = std::size_t{256} << 20U;

  /// With an empty path, nothing is kept.
  Cache(std::filesystem::path folder, std::string_view kind)
      : folder_(std::move(folder)), prefix_("launcher-" + std::string(kind) + "-") {}

  /// $LAUNCHER_CACHE_DIR, else $XDG_CACHE_HOME/launcher, else $HOME/.cache/launcher.
  static std::filesystem::path default_folder();

  [[nodiscard]] bool has_folder() const noexcept { return !folder_.empty(); }
  [[nodiscard]] std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, std::string_view value) const;

 private:
  [[nodiscard]] std::filesystem::path file_for(std::string_view key) const;
  /// A file is this, the value, and the value's digest.
  [[nodiscard]] std::string heading(std::string_view key) const;
  [[nodiscard]] bool is_ours() const;
  void prune() const;

  std::filesystem::path folder_;
  std::string prefix_;
};

}  // namespace launcher::disk
