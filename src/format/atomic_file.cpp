#include "format/atomic_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <random>
#include <system_error>

#include "launcher/format.hpp"
#include "launcher/text.hpp"

namespace launcher {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void refuse(const fs::path& file, std::string_view cause) {
  throw Error(ErrorCode::kIoError, fmt::format("cannot write {}: {}", quote(file.string()), cause));
}

void require(bool succeeded, const fs::path& file) {
  if (!succeeded) refuse(file, std::generic_category().message(errno));
}

bool write_all(std::FILE* file, std::span<const std::byte> bytes) {
  return bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file) == 1;
}

// A link such as /proc/self/fd/1, which stands for something that a process has open.
bool is_descriptor(const fs::path& link) {
  struct statfs system{};
  return ::statfs((link.parent_path() / ".").c_str(), &system) == 0 &&
         system.f_type == PROC_SUPER_MAGIC;
}

// The regular file, new or old, that `file` names or links to. Nothing if it is of another kind.
std::optional<fs::path> file_to_replace(fs::path file) {
  constexpr int kMostLinks = 40;
  std::error_code ignored;
  for (int i = 0; i < kMostLinks && fs::is_symlink(file, ignored) && !is_descriptor(file); ++i) {
    file = file.parent_path() / fs::read_symlink(file, ignored);
  }
  const fs::file_status status = fs::symlink_status(file, ignored);
  return !fs::exists(status) || fs::is_regular_file(status) ? std::optional(file) : std::nullopt;
}

void append_to(const fs::path& file, std::span<const std::byte> bytes) {
  // Opening a pipe that nobody reads would block for ever.
  const int descriptor = ::open(file.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0 && errno == ENXIO) refuse(file, "nobody is reading from it");
  require(descriptor >= 0, file);
  const format::OpenFile opened(fdopen(descriptor, "w"));
  if (!opened) ::close(descriptor);
  require(opened && ::fcntl(descriptor, F_SETFL, O_APPEND) == 0 && write_all(opened.get(), bytes) &&
              std::fflush(opened.get()) == 0,
          file);
}

}  // namespace

namespace format {

AtomicFile::AtomicFile(fs::path target)
    : target_(std::move(target)),
      draft_(target_.parent_path() /
             fmt::format(".launcher-{}-{:x}.tmp", getpid(), std::random_device()())),
      file_(std::fopen(draft_.c_str(), "wbxe")) {
  require(file_ != nullptr, target_);
  if (struct stat old{}; lstat(target_.c_str(), &old) == 0 && S_ISREG(old.st_mode)) {
    fchmod(fileno(file_.get()), old.st_mode & ACCESSPERMS);  // Some file systems have none.
  }
}

AtomicFile::~AtomicFile() {
  if (!committed_) unlink(draft_.c_str());
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  require(write_all(file_.get(), bytes), target_);
}

void AtomicFile::commit() {
  require(std::fflush(file_.get()) == 0 && fsync(fileno(file_.get())) == 0 &&
              std::rename(draft_.c_str(), target_.c_str()) == 0,
          target_);
  committed_ = true;
}

}  // namespace format

void save_text(const fs::path& file, std::string_view text) {
  const auto bytes = std::as_bytes(std::span(text));
  const std::optional<fs::path> target = file_to_replace(file);
  if (!target) {
    append_to(file, bytes);
    return;
  }
  format::AtomicFile output(*target);
  output.write(bytes);
  output.commit();
}

void require_writable(const fs::path& file) {
  std::error_code ignored;
  if (fs::is_directory(file, ignored)) refuse(file, "it is a folder");
  require(::access(file.c_str(), W_OK) == 0 || errno == ENOENT, file);
  if (const std::optional<fs::path> target = file_to_replace(file)) {
    require(::access((target->parent_path() / ".").c_str(), W_OK) == 0, file);
  }
}

}  // namespace launcher
