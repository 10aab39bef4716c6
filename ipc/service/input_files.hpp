#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>

namespace launcher::ipc {

/// The one spelling of a path, which need not exist.
std::filesystem::path resolved(const std::filesystem::path& file);

/// The files that a run is made from.
class InputFiles {
 public:
  /// One that is about to be read, and must still be the same when the run starts.
  void add(const std::filesystem::path& file);
  /// One that may change meanwhile.
  void add_unwatched(const std::filesystem::path& file);

  [[nodiscard]] bool watches_any() const;
  /// Throws kInvalidDag if a watched file now has other contents. One that is gone does not.
  void require_unchanged() const;
  /// Throws kInvalidArgument if writing `report` would replace one of them.
  void require_spared(const std::filesystem::path& report) const;
  /// The same for the files of a run's outputs, in time that grows with the two counts' sum.
  void require_spared_by_outputs(std::span<const std::filesystem::path> outputs) const;

 private:
  struct Stamp {
    std::uint64_t inode = 0;
    std::int64_t size_bytes = 0;
    std::int64_t modified_ns = 0;
    bool operator==(const Stamp&) const = default;
  };
  static std::optional<Stamp> stamp_of(const std::filesystem::path& file);

  std::map<std::filesystem::path, std::optional<Stamp>> files_;
};

}  // namespace launcher::ipc
