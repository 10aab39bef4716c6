#include "ipc/client/autostart.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <array>
#include <thread>
#include <utility>

#include "ipc/socket/file_lock.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

namespace fs = std::filesystem;
using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kStartTimeout{30};
constexpr std::chrono::milliseconds kRetryInterval{2};

/// The daemon keeps nothing of its caller's: a pipe left open would hang whoever reads it, and a
/// shared terminal would pass on Ctrl-C.
pid_t spawn_detached(const fs::path& program, const fs::path& log) {
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log.c_str(),
                                   O_WRONLY | O_CREAT | O_TRUNC | O_APPEND, S_IRUSR | S_IWUSR);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  posix_spawn_file_actions_addclosefrom_np(&files, STDERR_FILENO + 1);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);

  std::string name = program.string();
  std::string idle_exit = fmt::format("--idle-exit={}", kAutostartIdleExit.count());
  const std::array<char*, 3> arguments{name.data(), idle_exit.data(), nullptr};
  pid_t pid = 0;
  const int failure =
      ::posix_spawnp(&pid, name.c_str(), &files, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (failure != 0) {
    throw ConnectionError(fmt::format("cannot start {}: {}", printable(name),
                                      std::generic_category().message(failure)));
  }
  return pid;
}

Attached start(const Address& address, const fs::path& program) {
  prepare_folder(address);
  const FileLock lock(address.path.string() + ".start.lock");
  if (auto client = Client::try_connect(address.path)) return {std::move(*client)};

  const fs::path log = address.path.parent_path() / "launcherd.log";
  const pid_t pid = spawn_detached(program, log);
  const Clock::time_point deadline = Clock::now() + kStartTimeout;
  for (bool alive = true; alive && Clock::now() < deadline;) {
    std::this_thread::sleep_for(kRetryInterval);
    alive = ::waitpid(pid, nullptr, WNOHANG) == 0;
    // It also ends if a daemon started by hand took the socket first, and that one will do.
    if (auto client = Client::try_connect(address.path)) {
      return {std::move(*client), alive ? log : fs::path()};
    }
  }
  throw ConnectionError("the daemon did not start; see " + printable(log.string()));
}

}  // namespace

Attached connect_or_start(const Address& address, const fs::path& program) {
  if (!address.is_default) return {Client::connect(address.path)};
  if (auto client = Client::try_connect(address.path)) return {std::move(*client)};
  try {
    return start(address, program);
  } catch (const Error& error) {
    throw ConnectionError(error.what());
  }
}

}  // namespace launcher::ipc
