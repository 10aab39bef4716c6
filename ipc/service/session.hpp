#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "ipc/protocol/requests.hpp"
#include "ipc/service/peer.hpp"
#include "ipc/service/service.hpp"

namespace launcher::ipc {

/// One client's requests, taken one at a time and in order, and the work that they started.
/// It must be owned by a shared_ptr. No call blocks: slow steps go to the service's pool.
class Session : public std::enable_shared_from_this<Session> {
 public:
  Session(Service& service, std::shared_ptr<Peer> peer) noexcept
      : service_(service), peer_(std::move(peer)) {}

  /// Answers a request, or starts to. One thread calls these, and only when ready().
  void handle_line(std::string line);
  void handle(Request request, RequestId id = {});

  /// The last request has been accepted, refused or answered.
  [[nodiscard]] bool ready() const noexcept { return !busy_; }
  /// Also, every job has ended and its events have gone to the peer.
  [[nodiscard]] bool idle() const noexcept { return ready() && submissions_ == 0; }

  /// The client is gone: cancels its jobs, and starts no more.
  void abandon();

  [[nodiscard]] Service& service() const noexcept { return service_; }
  [[nodiscard]] Peer& peer() const noexcept { return *peer_; }
  /// A submission sent its last event.
  void submission_ended();

 private:
  /// Runs `step` on the pool, and is not ready() until it returns.
  void offload(std::function<void()> step);
  void answer_line(const std::string& line);
  void answer(const Request& request, const RequestId& id);
  void refuse(const Error& error, const RequestId& id);

  void serve(const SubmitRequest& request, const RequestId& id);
  void serve(CancelRequest request, const RequestId& id);
  void serve(StatusRequest request, const RequestId& id);
  void serve(StopRequest request, const RequestId& id);

  Service& service_;
  std::shared_ptr<Peer> peer_;
  std::atomic<bool> busy_{false};
  std::atomic<bool> abandoned_{false};
  std::atomic<std::size_t> submissions_{0};
};

}  // namespace launcher::ipc
