#include "ipc/socket/file_lock.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <utility>

#include "launcher/text.hpp"

namespace launcher::ipc {

FileLock::FileLock(std::filesystem::path path) : path_(std::move(path)) {
  const std::string action = "cannot lock " + printable(path_.string());
  while (true) {
    file_ = Descriptor(
        ::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR));
    struct stat opened{};
    if (!file_ || ::fstat(file_.get(), &opened) != 0) throw system_failure(action);
    if (::flock(file_.get(), LOCK_EX) != 0) {
      if (errno == EINTR) continue;
      throw system_failure(action);
    }
    // The last holder removed its file, and a lock on that one excludes nobody.
    struct stat named{};
    if (::lstat(path_.c_str(), &named) == 0 && named.st_ino == opened.st_ino) return;
  }
}

FileLock::~FileLock() { ::unlink(path_.c_str()); }

}  // namespace launcher::ipc
