#pragma once

#include <sys/types.h>

#include <chrono>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "ipc/client/client.hpp"

namespace soak {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;
using launcher::ipc::Client;
using launcher::ipc::Event;

/// The numbers that the options set. `--help` says what each is.
struct Sizes {
  double runs = 2000;
  double seconds = 2;
  double kernels = 2048;
  double other_tasks = 100'000;
  double soak_jobs = 1'000'000;
  double soak_clients = 64;
  double soak_seconds = 120;
  double seed = 1;
  double patience = 60;
};

/// A child process, which is sent `last_signal` and waited for at the end.
class Child {
 public:
  Child(std::vector<std::string> command, int last_signal);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child();

 private:
  pid_t pid_ = 0;
  int last_signal_;
};

/// A launcherd of this build, on a private socket.
class Rig {
 public:
  Rig(const std::string& device, const Sizes& given);

  [[nodiscard]] const std::string& socket() const noexcept { return socket_; }
  [[nodiscard]] Client connect() const { return Client::connect(socket_); }
  [[nodiscard]] Event status() const { return connect().call(launcher::ipc::StatusRequest{}); }
  [[nodiscard]] const Sizes& sizes() const noexcept { return sizes_; }
  /// Polls until `condition` holds. Throws, naming `what`, once Sizes::patience has passed.
  void await(const std::string& what, const std::function<bool()>& condition) const;

 private:
  struct Folder {
    Folder();
    Folder(const Folder&) = delete;
    Folder& operator=(const Folder&) = delete;
    ~Folder();
    std::string path;
  };

  Sizes sizes_;
  Folder folder_;
  std::string socket_ = folder_.path + "/socket";
  Child daemon_;
};

std::filesystem::path this_program();
/// Runs `body` with each number below `count`, on a thread each, and `meanwhile` on this one.
/// Throws what the first of them threw.
void side_by_side(int count, const std::function<void(int)>& body,
                  const std::function<void()>& meanwhile = {});

// The cases. Each prints its figures, and throws if a result is wrong.
void one_kernel(const Rig& rig);
void many_kernels(const Rig& rig);
void many_clients(const Rig& rig);
void beside_another(const Rig& rig);
void after_a_fault(const Rig& rig);
void after_a_timeout(const Rig& rig);
void long_run(const Rig& rig);

/// The life of a client that the soak kills: it submits jobs for as long as it is let.
void run_victim(const std::string& socket, unsigned seed);

}  // namespace soak
