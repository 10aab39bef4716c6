#include "format/atomic_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>

#include "launcher/error.hpp"
#include "launcher/text.hpp"

namespace launcher::format {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kDraftPrefix = ".launcher-";
constexpr std::string_view kDraftSuffix = ".tmp";
/// The one way for an ordinary user to give a name to a file that has none.
constexpr const char* kDescriptors = "/proc/self/fd";

bool link_to(std::FILE* file, const fs::path& name) {
  const std::string unnamed = fmt::format("{}/{}", kDescriptors, fileno(file));
  return ::linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace

void cannot_write(const fs::path& file, std::string_view cause) {
  throw Error(ErrorCode::kIoError, fmt::format("cannot write {}: {}", quote(file.string()), cause));
}

void require_written(bool succeeded, const fs::path& file) {
  if (!succeeded) cannot_write(file, std::generic_category().message(errno));
}

void remove_dead_drafts(const fs::path& folder) {
  std::error_code failure;
  for (fs::directory_iterator entry(folder, failure); !failure && entry != fs::directory_iterator();
       entry.increment(failure)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(kDraftPrefix) || !name.ends_with(kDraftSuffix)) continue;
    const int draft = ::open(entry->path().c_str(), O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (draft < 0) continue;
    // A writer locks its draft before the first byte, and until it has its name.
    if (::lseek(draft, 0, SEEK_END) > 0 && ::flock(draft, LOCK_EX | LOCK_NB) == 0) {
      ::unlink(entry->path().c_str());
    }
    ::close(draft);
  }
}

AtomicFile::AtomicFile(fs::path target, std::optional<fs::perms> umask)
    : target_(std::move(target)),
      draft_(target_.parent_path() / fmt::format("{}{}-{:x}{}", kDraftPrefix, getpid(),
                                                 std::random_device()(), kDraftSuffix)) {
  struct stat old{};
  const bool replaces = ::lstat(target_.c_str(), &old) == 0 && S_ISREG(old.st_mode);
  const mode_t mode = replaces
                          ? old.st_mode & ACCESSPERMS
                          : DEFFILEMODE & ~static_cast<mode_t>(umask.value_or(fs::perms::none));
  const fs::path folder = target_.parent_path() / ".";
  int descriptor = ::access(kDescriptors, X_OK) == 0
                       ? ::open(folder.c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode)
                       : -1;
  if (descriptor < 0) {
    remove_dead_drafts(folder);
    descriptor = ::open(draft_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
    require_written(descriptor >= 0, target_);
    is_at_draft_ = true;
  }
  // Some file systems have neither locks nor permissions.
  ::flock(descriptor, LOCK_EX | LOCK_NB);
  if (replaces || umask) ::fchmod(descriptor, mode);
  file_.reset(::fdopen(descriptor, "wb"));
  if (file_) return;
  ::close(descriptor);
  ::unlink(draft_.c_str());
  cannot_write(target_, "out of memory");
}

AtomicFile::~AtomicFile() {
  if (is_at_draft_) ::unlink(draft_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  require_written(bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file_.get()) == 1,
                  target_);
}

void AtomicFile::commit() {
  require_written(std::fflush(file_.get()) == 0 && ::fsync(fileno(file_.get())) == 0, target_);
  if (!is_at_draft_) {
    if (link_to(file_.get(), target_)) return;
    // Only a rename replaces a file.
    require_written(link_to(file_.get(), draft_), target_);
    is_at_draft_ = true;
  }
  require_written(std::rename(draft_.c_str(), target_.c_str()) == 0, target_);
  is_at_draft_ = false;
}

}  // namespace launcher::format
