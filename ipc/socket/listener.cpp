#include "ipc/socket/listener.hpp"

#include <sys/stat.h>

#include "ipc/socket/file_lock.hpp"
#include "ipc/socket/socket.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

void remove_if_stale(const std::filesystem::path& path, const std::string& action) {
  struct stat status{};
  if (::lstat(path.c_str(), &status) != 0) return;
  if (!S_ISSOCK(status.st_mode)) {
    throw Error(ErrorCode::kIoError, action + ": it exists and is not a socket");
  }
  const Descriptor probe = open_socket(SOCK_NONBLOCK);
  if (::connect(probe.get(), SocketName(path).get(), SocketName::kSizeBytes) == 0 ||
      errno == EAGAIN) {
    throw Error(ErrorCode::kIoError, action + ": a daemon is already listening there");
  }
  if (errno == ENOENT) return;
  if (errno != ECONNREFUSED || ::unlink(path.c_str()) != 0) throw system_failure(action);
}

}  // namespace

Listener::Listener(const Address& address)
    : path_(address.path), socket_(open_socket(SOCK_NONBLOCK)) {
  const SocketName name(path_);
  const std::string action = "cannot listen on " + printable(path_.string());
  prepare_folder(address);

  // Between bind() and listen() a socket looks stale to a daemon that starts at the same time.
  const FileLock lock(path_.string() + ".bind.lock");
  remove_if_stale(path_, action);
  const mode_t mask = ::umask(S_IXUSR | S_IRWXG | S_IRWXO);
  const int bound = ::bind(socket_.get(), name.get(), SocketName::kSizeBytes);
  ::umask(mask);
  struct stat status{};
  if (bound != 0 || ::listen(socket_.get(), SOMAXCONN) != 0 ||
      ::lstat(path_.c_str(), &status) != 0) {
    throw system_failure(action);
  }
  inode_ = status.st_ino;
}

void Listener::withdraw() const noexcept {
  struct stat status{};
  if (::lstat(path_.c_str(), &status) == 0 && status.st_ino == inode_) ::unlink(path_.c_str());
}

}  // namespace launcher::ipc
