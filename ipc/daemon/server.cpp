#include "ipc/daemon/server.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <pthread.h>

#include <algorithm>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>
#include <memory>
#include <thread>
#include <unordered_set>
#include <utility>
#include <vector>

#include "ipc/daemon/connection.hpp"
#include "ipc/daemon/log.hpp"
#include "ipc/protocol/events.hpp"
#include "ipc/socket/socket.hpp"
#include "launcher/text.hpp"
#include "sync/cores.hpp"

namespace launcher::ipc {
namespace {

namespace asio = boost::asio;
using Acceptor = asio::local::stream_protocol::acceptor;
using Status = boost::system::error_code;

constexpr std::chrono::milliseconds kAcceptRetry{100};
/// They launch short jobs themselves, so several keep many clients from queueing behind one core.
constexpr int kFewestSocketThreads = 4;
constexpr int kMostSocketThreads = 8;
/// One request is often followed by the next, and waking a thread takes longer than a short job.
constexpr std::chrono::milliseconds kLinger{1};

/// Socket threads may spin on half the cores.
int spare_cores() { return usable_cores() / 2; }

void set_sigterm(int how) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  ::pthread_sigmask(how, &signals, nullptr);
}

void turn_away(const Descriptor& socket, const Error& reason) {
  log_warning(fmt::format("refused a connection: {}", reason.what()));
  const std::string line = error_event({}, reason);
  ::send(socket.get(), line.data(), line.size(), MSG_NOSIGNAL);
}

/// Serves some of the connections.
class SocketThread {
 public:
  SocketThread() = default;
  SocketThread(const SocketThread&) = delete;
  SocketThread& operator=(const SocketThread&) = delete;
  ~SocketThread() { stop(); }

  asio::io_context& io() noexcept { return io_; }
  void stop() {
    io_.stop();
    if (thread_.joinable()) thread_.join();
  }

 private:
  void run() {
    using Clock = std::chrono::steady_clock;
    ::pthread_setname_np(::pthread_self(), "launcher-socket");
    const bool has_spare_cores = spare_cores() >= kFewestSocketThreads;
    const auto guard = asio::make_work_guard(io_);
    while (io_.run_one() != 0) {
      for (auto end = Clock::now() + kLinger; has_spare_cores && Clock::now() < end;) {
        if (io_.poll() != 0) end = Clock::now() + kLinger;
      }
    }
  }

  asio::io_context io_{1};
  std::thread thread_{[this] { run(); }};
};

class Server {
 public:
  Server(const Listener& listener, Service& service, const ServerOptions& options)
      : listener_(listener),
        service_(service),
        options_(options),
        acceptor_(io_, boost::asio::local::stream_protocol(),
                  ::fcntl(listener.descriptor(), F_DUPFD_CLOEXEC, 0)) {}

  bool run() {
    service_.on_closing([this] { asio::post(io_, [this] { begin_closing(); }); });
    signals_.async_wait([this](Status status, int /*signal*/) {
      if (!status) service_.stop();
    });
    set_sigterm(SIG_UNBLOCK);
    await_clients();
    on_clients_changed();
    io_.run();
    set_sigterm(SIG_BLOCK);
    service_.on_closing(nullptr);
    for (SocketThread& thread : threads_) thread.stop();

    // Before the connections close, since that tells `launcherctl stop` that the path is free.
    if (service_.stopping()) listener_.withdraw();
    return std::ranges::none_of(connections_,
                                [](const auto& connection) { return connection->working(); });
  }

 private:
  void await_clients() {
    acceptor_.async_wait(Acceptor::wait_read, [this](Status /*status*/) { accept_clients(); });
  }

  /// Once the device is lost, clients stay in the socket's queue for the next serving process.
  void accept_clients() {
    if (service_.device_lost()) return;
    if (accept_one() || errno == EAGAIN || errno == ECONNABORTED || errno == EINTR) {
      await_clients();
      return;
    }
    log_warning("cannot accept a connection: " + last_failure());
    after(retry_timer_, kAcceptRetry, &Server::accept_clients);
  }

  bool accept_one() {
    Descriptor socket(
        ::accept4(acceptor_.native_handle(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket) return false;
    if (!peer_is_same_user(socket.get())) {
      turn_away(socket, {ErrorCode::kInvalidRequest, "this daemon serves only its own user"});
    } else if (connections_.size() >= options_.max_clients) {
      turn_away(socket, {ErrorCode::kBusy,
                         fmt::format("too many clients; the limit is {}", options_.max_clients)});
    } else {
      const auto connection = std::make_shared<Connection>(
          threads_.at(accepted_++ % threads_.size()).io(), std::move(socket), service_, options_,
          [this](std::shared_ptr<Connection> which, bool finished) {
            asio::post(io_, [this, which = std::move(which), finished]() mutable {
              on_quiet(std::move(which), finished);
            });
          });
      connections_.insert(connection);
      on_clients_changed();
      connection->start();
    }
    return true;
  }

  void on_quiet(std::shared_ptr<Connection> connection, bool finished) {
    if (finished) {
      connections_.erase(connection);
      on_clients_changed();
    }
    asio::io_context& home = connection->io();
    asio::post(home, [last = std::move(connection)] {});
    finish_if_quiet();
  }

  void on_clients_changed() {
    service_.set_clients(connections_.size());
    if (options_.idle_exit.count() == 0) return;
    if (!connections_.empty()) {
      idle_timer_.cancel();
    } else if (withdrawn_) {
      service_.stop();
    } else {
      after(idle_timer_, options_.idle_exit, &Server::retire);
    }
  }

  /// New clients find no socket and start a daemon of their own; those on their way are served.
  void retire() {
    if (!connections_.empty() || service_.device_lost()) return;
    if (service_.store().counts().buffer_count != 0) return;
    log_info("idle: giving up the socket");
    listener_.withdraw();
    withdrawn_ = true;
    while (accept_one()) {
    }
    on_clients_changed();
  }

  void begin_closing() {
    closing_ = true;
    if (service_.device_lost()) {
      log_error("ending the open jobs: " + printable(service_.loss()));
      after(deadline_timer_, kLastEventsTimeout, &Server::give_up);
    } else {
      log_info(fmt::format("stopping; open jobs: {}", service_.scheduler().counts().open));
      after(deadline_timer_, options_.stop_timeout, &Server::cancel_jobs);
    }
    finish_if_quiet();
  }

  void cancel_jobs() {
    log_warning("the stop timeout has passed: cancelling the open jobs");
    service_.scheduler().cancel_all();
    after(deadline_timer_, kDrainTimeout, &Server::abandon_jobs);
  }

  void abandon_jobs() {
    if (service_.scheduler().counts().open == 0) {
      give_up();
    } else {
      service_.lose_device("the daemon stopped while a kernel was still running");
    }
  }

  void give_up() {
    log_warning("closing connections that still have work or unread events");
    io_.stop();
  }

  void finish_if_quiet() {
    if (closing_ && std::ranges::all_of(
                        connections_, [](const auto& connection) { return connection->quiet(); })) {
      io_.stop();
    }
  }

  /// Replaces whatever `timer` was set to do.
  void after(asio::steady_timer& timer, std::chrono::milliseconds delay, void (Server::*action)()) {
    timer.expires_after(delay);
    timer.async_wait([this, action](Status status) {
      if (!status) (this->*action)();
    });
  }

  const Listener& listener_;
  Service& service_;
  const ServerOptions& options_;

  // First, since what is queued on io_ may hold their connections.
  std::vector<SocketThread> threads_{static_cast<std::size_t>(
      std::clamp(spare_cores(), kFewestSocketThreads, kMostSocketThreads))};
  std::size_t accepted_ = 0;
  asio::io_context io_{1};
  Acceptor acceptor_;
  asio::signal_set signals_{io_, SIGTERM};
  asio::steady_timer retry_timer_{io_};
  asio::steady_timer idle_timer_{io_};
  asio::steady_timer deadline_timer_{io_};
  /// A dead client's connection stays until its jobs have ended.
  std::unordered_set<std::shared_ptr<Connection>> connections_;
  bool withdrawn_ = false;
  bool closing_ = false;
};

}  // namespace

bool serve(const Listener& listener, Service& service, const ServerOptions& options) {
  return Server(listener, service, options).run();
}

}  // namespace launcher::ipc
