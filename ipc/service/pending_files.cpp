#include "ipc/service/pending_files.hpp"

#include <utility>

#include "ipc/service/input_files.hpp"

namespace launcher::ipc {

std::shared_ptr<void> PendingFiles::add(std::vector<std::filesystem::path> files) {
  for (std::filesystem::path& file : files) file = resolved(file);
  {
    const std::scoped_lock lock(mutex_);
    files_.insert(files.begin(), files.end());
  }
  return {nullptr, [this, files = std::move(files)](void* /*none*/) {
            const std::scoped_lock lock(mutex_);
            for (const std::filesystem::path& file : files) files_.erase(files_.find(file));
          }};
}

bool PendingFiles::contains(const std::filesystem::path& file) const {
  const std::filesystem::path path = resolved(file);
  const std::scoped_lock lock(mutex_);
  return files_.contains(path);
}

}  // namespace launcher::ipc
