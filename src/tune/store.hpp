#pragma once

#include <chrono>
#include <string>

#include "disk/cache.hpp"
#include "tune/tuner.hpp"

namespace launcher::tune {

/// Findings on disk, by a graph's fingerprint. Whatever goes wrong is a miss. Any thread may call
/// it, and it blocks on the disk.
class Store {
 public:
  using Time = std::chrono::system_clock::time_point;

  /// So that a choice that was made on a busy device, or for a graph that only looks alike, ends.
  static constexpr std::chrono::hours kLifetime{7 * 24};

  /// It keeps nothing.
  Store() : Store({}, {}) {}
  /// `setting` names all else that the times depend on: the device, the version and the passes.
  Store(std::filesystem::path folder, std::string setting)
      : cache_(std::move(folder), "choice"), setting_(std::move(setting)) {}

  [[nodiscard]] bool is_on() const noexcept { return cache_.has_folder(); }
  [[nodiscard]] std::optional<Findings> find(std::uint64_t graph,
                                             Time now = Time::clock::now()) const;
  void save(std::uint64_t graph, const Findings& findings) const;

  [[nodiscard]] std::string key_for(std::uint64_t graph) const;

 private:
  disk::Cache cache_;
  std::string setting_;
};

}  // namespace launcher::tune
