// Reports, which may go to a file, through a link, or into a pipe.
#include <fcntl.h>
#include <linux/magic.h>
#include <poll.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <system_error>

#include "format/atomic_file.hpp"
#include "launcher/format.hpp"

namespace launcher {
namespace {

namespace fs = std::filesystem;
using format::cannot_write;
using format::require_written;

constexpr int kPollMilliseconds = 50;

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

void append_to(const fs::path& file, std::string_view text, const std::function<bool()>& give_up) {
  // Opening a pipe that nobody reads would block for ever.
  const int descriptor = ::open(file.c_str(), O_WRONLY | O_APPEND | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0 && errno == ENXIO) cannot_write(file, "nobody is reading from it");
  require_written(descriptor >= 0, file);
  const std::shared_ptr<void> closer(nullptr, [=](void* /*none*/) { ::close(descriptor); });
  while (!text.empty()) {
    if (const ssize_t count = ::write(descriptor, text.data(), text.size()); count >= 0) {
      text.remove_prefix(static_cast<std::size_t>(count));
      continue;
    }
    require_written(errno == EAGAIN || errno == EINTR, file);
    if (give_up && give_up()) cannot_write(file, "its reader did not take it all in time");
    pollfd writable{.fd = descriptor, .events = POLLOUT};
    ::poll(&writable, 1, kPollMilliseconds);
  }
}

}  // namespace

void save_text(const fs::path& file, std::string_view text, const SaveOptions& options) {
  const std::optional<fs::path> target = file_to_replace(file);
  if (!target) {
    append_to(file, text, options.give_up);
    return;
  }
  format::AtomicFile output(*target, options.umask);
  output.write(std::as_bytes(std::span(text)));
  output.commit();
}

void require_writable(const fs::path& file) {
  std::error_code ignored;
  if (fs::is_directory(file, ignored)) cannot_write(file, "it is a folder");
  require_written(::access(file.c_str(), W_OK) == 0 || errno == ENOENT, file);
  if (const std::optional<fs::path> target = file_to_replace(file)) {
    require_written(::access((target->parent_path() / ".").c_str(), W_OK) == 0, file);
  }
}

}  // namespace launcher
