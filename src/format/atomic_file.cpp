#include "format/atomic_file.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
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

void require(bool succeeded, const fs::path& file) {
  if (succeeded) return;
  const std::string cause = std::generic_category().message(errno);
  throw Error(ErrorCode::kIoError, fmt::format("cannot write {}: {}", quote(file.string()), cause));
}

bool write_all(std::FILE* file, std::span<const std::byte> bytes) {
  return bytes.empty() || std::fwrite(bytes.data(), bytes.size(), 1, file) == 1;
}

// The regular file, new or old, that `file` names or links to. Nothing if it is of another kind.
std::optional<fs::path> file_to_replace(const fs::path& file) {
  std::error_code ignored;
  if (!fs::exists(fs::symlink_status(file, ignored))) return file;
  const fs::path target = fs::is_symlink(file, ignored) ? fs::canonical(file, ignored) : file;
  return fs::is_regular_file(target, ignored) ? std::optional(target) : std::nullopt;
}

void write_in_place(const fs::path& file, std::span<const std::byte> bytes) {
  // Opening a pipe that nobody reads would block for ever.
  const int descriptor =
      ::open(file.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NONBLOCK, DEFFILEMODE);
  require(descriptor >= 0, file);
  const format::OpenFile opened(fdopen(descriptor, "w"));
  if (!opened) ::close(descriptor);
  require(opened && ::fcntl(descriptor, F_SETFL, 0) == 0 && write_all(opened.get(), bytes) &&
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
    write_in_place(file, bytes);
    return;
  }
  format::AtomicFile output(*target);
  output.write(bytes);
  output.commit();
}

void require_writable(const fs::path& file) {
  std::error_code ignored;
  const bool is_folder = fs::is_directory(file, ignored);
  errno = EISDIR;
  require(!is_folder && (::access(file.c_str(), W_OK) == 0 || errno == ENOENT), file);
  if (const std::optional<fs::path> target = file_to_replace(file)) {
    require(::access((target->parent_path() / ".").c_str(), W_OK) == 0, file);
  }
}

}  // namespace launcher
