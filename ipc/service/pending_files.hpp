#pragma once

#include <filesystem>
#include <memory>
#include <mutex>
#include <set>
#include <vector>

namespace launcher::ipc {

/// The outputs that open jobs have yet to save. Any thread may use it. Calls look at the disk.
class PendingFiles {
 public:
  /// They are pending until the result is dropped.
  [[nodiscard]] std::shared_ptr<void> add(std::vector<std::filesystem::path> files);
  /// However the path is spelled.
  [[nodiscard]] bool contains(const std::filesystem::path& file) const;

 private:
  mutable std::mutex mutex_;
  std::multiset<std::filesystem::path> files_;  // Under mutex_.
};

}  // namespace launcher::ipc
