#include "ipc/daemon/supervisor.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <memory>
#include <new>
#include <optional>

#include "ipc/daemon/log.hpp"
#include "ipc/socket/descriptor.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr milliseconds kFirstPause{100};
constexpr milliseconds kLongestPause{5000};
/// A process that crashes later than this was working, and its successor starts without a pause.
constexpr milliseconds kHealthyLifetime{10000};
constexpr int kMaxFailedStarts = 10;

using Counter = std::atomic<std::int64_t>;
/// Half of what JSON's readers hold exactly.
constexpr std::int64_t kMaxLastJob = std::int64_t{1} << 52U;

/// Room for a T that children share: in `file`, or else zeros.
template <typename T>
std::shared_ptr<T> map_shared(int file = -1) {
  void* memory = ::mmap(nullptr, sizeof(T), PROT_READ | PROT_WRITE,
                        MAP_SHARED | (file < 0 ? MAP_ANONYMOUS : 0), file, 0);
  if (memory == MAP_FAILED) throw system_failure("cannot map shared memory");
  return {static_cast<T*>(memory), [](T* mapped) { ::munmap(mapped, sizeof(T)); }};
}

/// Mapped, so that it costs a job nothing and is right even after a kill.
std::shared_ptr<Counter> map_last_job(const std::filesystem::path& path) {
  const std::string action = "cannot count jobs in " + printable(path.string());
  const Descriptor file(
      ::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, S_IRUSR | S_IWUSR));
  struct stat status{};
  if (!file || ::fstat(file.get(), &status) != 0) throw system_failure(action);
  if (S_ISREG(status.st_mode) && status.st_uid == ::geteuid() &&
      (status.st_size == 0 || status.st_size == sizeof(Counter))) {
    errno = ::posix_fallocate(file.get(), 0, sizeof(Counter));
    if (errno != 0) throw system_failure(action);
    std::shared_ptr<Counter> last_job = map_shared<Counter>(file.get());
    if (*last_job >= 0 && *last_job <= kMaxLastJob) return last_job;
  }
  throw Error(ErrorCode::kIoError, action + ": it is some other file; move it, or use --socket");
}

std::string describe_end(int status) {
  return WIFSIGNALED(status) ? fmt::format("was killed by signal {}", WTERMSIG(status))
                             : fmt::format("exited with status {}", WEXITSTATUS(status));
}

int exit_status(int status) { return WIFEXITED(status) ? WEXITSTATUS(status) : EXIT_FAILURE; }

class Supervisor {
 public:
  Supervisor(const std::function<int(Ledger&)>& serve, Counter& last_job, milliseconds kill_after)
      : serve_(serve), kill_after_(kill_after) {
    new (ledger_.get()) Ledger{last_job};
    ledger_->supervisor_pid = ::getpid();
    // If it was inherited as ignored, children would vanish without a status.
    std::signal(SIGCHLD, SIG_DFL);
    sigemptyset(&signals_);
    for (const int signal : {SIGCHLD, SIGINT, SIGTERM}) sigaddset(&signals_, signal);
    ::sigprocmask(SIG_BLOCK, &signals_, nullptr);
  }

  int run() {
    milliseconds pause{0};
    for (int failed_starts = 0;; ++ledger_->restarts) {
      const Clock::time_point started = Clock::now();
      const int status = wait_for(start_child());
      const bool was_ready = ledger_->ready.exchange(false);
      failed_starts = was_ready ? 0 : failed_starts + 1;
      const bool never_served = !was_ready && ledger_->restarts == 0;
      if (told_to_stop_ || ledger_->stopping || never_served || failed_starts == kMaxFailedStarts) {
        if (WIFSIGNALED(status)) log_error("the serving process " + describe_end(status));
        return exit_status(status);
      }

      if (was_ready) {
        ledger_->buffers.note_end(ledger_->restarts, "the serving process " + describe_end(status));
      }
      const bool healthy =
          was_ready && (WIFEXITED(status) || Clock::now() - started > kHealthyLifetime);
      pause = healthy ? milliseconds(0) : std::clamp(2 * pause, kFirstPause, kLongestPause);
      log_warning(fmt::format("the serving process {}; starting another in {} ms",
                              describe_end(status), pause.count()));
      const Clock::time_point restart = Clock::now() + pause;
      while (const std::optional<int> signal = next_signal(restart)) {
        if (signal != SIGCHLD) return EXIT_SUCCESS;
      }
    }
  }

 private:
  pid_t start_child() {
    const pid_t child = ::fork();
    if (child < 0) throw system_failure("cannot start the serving process");
    if (child > 0) return child;
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (::getppid() != ledger_->supervisor_pid) std::_Exit(EXIT_FAILURE);
    std::exit(serve_(*ledger_));
  }

  int wait_for(pid_t child) {
    std::optional<Clock::time_point> deadline;
    int status = 0;
    while (::waitpid(child, &status, WNOHANG) == 0) {
      const std::optional<int> signal = next_signal(deadline);
      if (!signal || (signal == SIGINT && told_to_stop_)) {
        ::kill(child, SIGKILL);
        deadline.reset();
      } else if (signal != SIGCHLD && !told_to_stop_) {
        told_to_stop_ = true;
        ::kill(child, SIGTERM);
        deadline = Clock::now() + kill_after_;
      }
    }
    return status;
  }

  /// Sleeps until a signal comes. Gives nothing if the deadline comes first.
  std::optional<int> next_signal(std::optional<Clock::time_point> deadline) {
    while (true) {
      timespec left{};
      if (deadline) {
        const auto time = std::max(*deadline - Clock::now(), Clock::duration::zero());
        const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
        left = {seconds.count(), std::chrono::nanoseconds(time - seconds).count()};
      }
      const int signal = ::sigtimedwait(&signals_, nullptr, deadline ? &left : nullptr);
      if (signal > 0) return signal;
      if (errno != EINTR) return std::nullopt;
    }
  }

  const std::function<int(Ledger&)>& serve_;
  const milliseconds kill_after_;
  const std::shared_ptr<Ledger> ledger_ = map_shared<Ledger>();
  sigset_t signals_{};
  bool told_to_stop_ = false;
};

}  // namespace

int supervise(const std::function<int(Ledger&)>& serve, const std::filesystem::path& job_file,
              milliseconds kill_after) {
  return Supervisor(serve, *map_last_job(job_file), kill_after).run();
}

}  // namespace launcher::ipc
