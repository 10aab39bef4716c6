#include "ipc/daemon/server.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <pthread.h>

#include <algorithm>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>
#include <memory>
#include <unordered_set>
#include <utility>

#include "ipc/daemon/connection.hpp"
#include "ipc/daemon/log.hpp"
#include "ipc/protocol/events.hpp"
#include "ipc/socket/socket.hpp"

namespace launcher::ipc {
namespace {

namespace asio = boost::asio;
using Acceptor = asio::local::stream_protocol::acceptor;
using Status = boost::system::error_code;

constexpr std::chrono::milliseconds kAcceptRetry{100};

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
          io_, std::move(socket), options_, [this](const auto& which) { on_progress(which); });
      connections_.insert(connection);
      on_clients_changed();
      connection->start(service_);
    }
    return true;
  }

  void on_progress(const std::shared_ptr<Connection>& connection) {
    if (connection->finished()) {
      connections_.erase(connection);
      on_clients_changed();
    }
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
      log_error("the device is lost: ending the open jobs");
      after(deadline_timer_, kLastEventsTimeout, &Server::give_up);
    } else {
      log_info(fmt::format("stopping; open jobs: {}", service_.status().jobs.open));
      after(deadline_timer_, options_.stop_timeout, &Server::cancel_jobs);
    }
    finish_if_quiet();
  }

  void cancel_jobs() {
    log_warning("the stop timeout has passed: cancelling the open jobs");
    service_.cancel_all();
    after(deadline_timer_, kLastEventsTimeout, &Server::give_up);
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
