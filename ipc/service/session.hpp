#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <string>

#include "ipc/protocol/requests.hpp"
#include "ipc/service/holdings.hpp"
#include "ipc/service/peer.hpp"
#include "ipc/service/service.hpp"
#include "ipc/service/work.hpp"

namespace launcher::ipc {

/// One client's requests, taken one at a time and in order, and the work that they started.
/// It must be owned by a shared_ptr. No call blocks: slow steps go to the service's pool.
class Session : public std::enable_shared_from_this<Session> {
 public:
  Session(Service& service, std::shared_ptr<Peer> peer)
      : service_(service), peer_(std::move(peer)), holdings_(service) {}

  /// Answers a request, or starts to. One thread calls these, and only when ready().
  void handle_line(std::string line, Descriptor attached);
  void handle(Request request, RequestId id = {});

  /// The last request has been accepted, refused or answered.
  [[nodiscard]] bool ready() const noexcept { return !busy_; }
  /// Also, every job has ended and its events have gone to the peer.
  [[nodiscard]] bool idle() const noexcept { return ready() && submissions_ == 0; }
  /// It gets other clients' events, and somebody reads them.
  [[nodiscard]] bool watching() const noexcept { return watching_ && !abandoned_; }
  /// Has the end of the last job wake the peer, as it does anyway while the service is closing.
  void wake_when_idle() noexcept { wake_when_idle_ = true; }

  /// The client is gone: cancels its jobs, and starts no more.
  void abandon();
  /// Releases what the client holds. It must be idle().
  void close();

  [[nodiscard]] Service& service() const noexcept { return service_; }
  [[nodiscard]] const Holdings& holdings() const noexcept { return holdings_; }
  [[nodiscard]] Peer& peer() const noexcept { return *peer_; }
  [[nodiscard]] bool pipelining() const noexcept { return submissions_ > 1; }
  /// Sends a job's events: at once, unless other jobs are open whose events can share the write.
  void send_events(std::string lines);
  /// A submission sent its last event.
  void submission_ended();

 private:
  /// Runs `step` on the pool, and is not ready() until it returns.
  void offload(std::function<void()> step);
  void answer_line(const std::string& line);
  void answer(const Request& request, const RequestId& id);
  void refuse(const Error& error, const RequestId& id);
  /// Refuses a job whose files could not be written, or would replace its own.
  void prepare_files(Work& work, RunSettings& settings) const;
  void accept(Work work, RunSettings settings, const RequestId& id);

  void serve(const SubmitRequest& request, const RequestId& id);
  void serve(const PrepareRequest& request, const RequestId& id);
  void serve(const RunRequest& request, const RequestId& id);
  void serve(const StoreRequest& request, const RequestId& id);
  void serve(const FetchRequest& request, const RequestId& id);
  void serve(const ShareRequest& request, const RequestId& id);
  void serve(const ReleaseRequest& request, const RequestId& id);
  void serve(CancelRequest request, const RequestId& id);
  void serve(StatusRequest request, const RequestId& id);
  void serve(WatchRequest request, const RequestId& id);
  void serve(StopRequest request, const RequestId& id);

  Service& service_;
  std::shared_ptr<Peer> peer_;
  Scheduler::Client jobs_;
  Holdings holdings_;    // For whichever thread has the request in hand.
  Descriptor attached_;  // Likewise.
  std::atomic<bool> busy_{false};
  std::atomic<bool> abandoned_{false};
  std::atomic<bool> watching_{false};
  std::atomic<bool> wake_when_idle_{false};
  std::atomic<std::size_t> submissions_{0};
};

}  // namespace launcher::ipc
