#include "tools/soak/rig.hpp"

#include <spawn.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <future>
#include <stdexcept>
#include <thread>

namespace soak {

namespace fs = std::filesystem;

Child::Child(std::vector<std::string> command, int last_signal) : last_signal_(last_signal) {
  std::vector<char*> words(command.size() + 1);
  for (std::size_t i = 0; i < command.size(); ++i) words[i] = command[i].data();
  if (::posix_spawn(&pid_, command.at(0).c_str(), nullptr, nullptr, words.data(), environ) != 0) {
    throw std::runtime_error("cannot start " + command[0]);
  }
}

Child::~Child() {
  ::kill(pid_, last_signal_);
  ::waitpid(pid_, nullptr, 0);
}

Rig::Folder::Folder() : path(fs::temp_directory_path() / "launcher-XXXXXX") {
  if (::mkdtemp(path.data()) == nullptr)
    throw launcher::ipc::system_failure("cannot create " + path);
}

Rig::Folder::~Folder() {
  std::error_code ignored;
  fs::remove_all(path, ignored);
}

// If this program is killed, the daemon ends by being idle.
Rig::Rig(const std::string& device, const Sizes& given)
    : sizes_(given),
      daemon_({this_program().parent_path() / "launcherd", "--socket", socket_, "--device", device,
               "--idle-exit=60", "--stop-timeout=0", "--timeout-grace=0.1"},
              SIGTERM) {
  await("the daemon", [&] { return Client::try_connect(socket_).has_value(); });
}

void Rig::await(const std::string& what, const std::function<bool()>& condition) const {
  const auto deadline = Clock::now() + Seconds(sizes_.patience);
  while (!condition()) {
    if (Clock::now() > deadline) throw std::runtime_error("gave up waiting for " + what);
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

fs::path this_program() { return fs::read_symlink("/proc/self/exe"); }

void side_by_side(int count, const std::function<void(int)>& body,
                  const std::function<void()>& meanwhile) {
  std::vector<std::future<void>> threads(count);
  for (int i = 0; i < count; ++i) threads[i] = std::async(std::launch::async, body, i);
  if (meanwhile) meanwhile();
  for (std::future<void>& thread : threads) thread.get();
}

}  // namespace soak
