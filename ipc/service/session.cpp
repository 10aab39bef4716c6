#include "ipc/service/session.hpp"

#include <utility>
#include <variant>

#include "ipc/protocol/events.hpp"
#include "ipc/service/output_folder.hpp"
#include "ipc/service/submission.hpp"
#include "launcher/text.hpp"

namespace launcher::ipc {
namespace {

/// Parsing a line this short costs less than handing it to another thread.
constexpr std::size_t kQuickLineBytes = 512;

/// Whether serving it may touch files or run a compiler.
bool is_slow(const Request& request) { return std::holds_alternative<SubmitRequest>(request); }

Program prepare(Launcher& launcher, const Graph& graph, const DagOrigin& origin) {
  try {
    return launcher.prepare(graph);
  } catch (const Error& error) {
    throw Error(error.code(), printable(origin.source) + ": " + error.what());
  }
}

}  // namespace

void Session::handle_line(std::string line) {
  if (line.size() > kQuickLineBytes) {
    offload([this, line = std::move(line)] { answer_line(line); });
    return;
  }
  RequestId id;
  try {
    Request request = parse_request(line, id);
    handle(std::move(request), id);
  } catch (...) {
    refuse(current_error(), id);
  }
}

void Session::handle(Request request, RequestId id) {
  if (is_slow(request)) {
    offload([this, request = std::move(request), id = std::move(id)] { answer(request, id); });
  } else {
    answer(request, id);
  }
}

void Session::abandon() {
  if (!abandoned_.exchange(true) && !idle()) service_.cancel_all(this);
}

void Session::submission_ended() {
  if (--submissions_ == 0) peer_->wake();
}

void Session::offload(std::function<void()> step) {
  busy_ = true;
  service_.pool().post([self = shared_from_this(), step = std::move(step)] {
    step();
    self->busy_ = false;
    self->peer_->wake();
  });
}

void Session::answer_line(const std::string& line) {
  RequestId id;
  try {
    answer(parse_request(line, id), id);
  } catch (...) {
    refuse(current_error(), id);
  }
}

void Session::answer(const Request& request, const RequestId& id) {
  try {
    std::visit([&](const auto& fields) { this->serve(fields, id); }, request);
  } catch (...) {
    refuse(current_error(), id);
  }
}

void Session::refuse(const Error& error, const RequestId& id) {
  if (error.code() == ErrorCode::kDeviceLost) service_.lose_device();
  peer_->send(error_event(id, error));
}

void Session::serve(const SubmitRequest& request, const RequestId& id) {
  if (abandoned_) return;
  service_.require_open();
  const Graph graph = build_graph(request.dag, service_.registry());
  Program program = prepare(service_.launcher(), graph, request.dag.origin);
  service_.require_open();
  if (!request.settings.out.empty()) {
    prepare_output_folder(request.settings.out, graph.output_names());
  }

  const auto submission =
      std::make_shared<Submission>(shared_from_this(), id, std::move(program),
                                   GraphLabel{graph.name(), graph.task_count()}, request.settings);
  ++submissions_;
  try {
    submission->start();
  } catch (...) {
    --submissions_;
    throw;
  }
  // abandon() may have looked through the open jobs before this one was among them.
  if (abandoned_) submission->cancel();
}

void Session::serve(CancelRequest request, const RequestId& id) {
  const std::shared_ptr<Submission> submission = service_.find(request.job);
  peer_->send(cancelling_event(id, request.job));
  submission->cancel();
}

void Session::serve(StatusRequest /*request*/, const RequestId& id) {
  peer_->send(status_event(id, service_.status()));
}

void Session::serve(StopRequest /*request*/, const RequestId& id) {
  service_.stop();
  peer_->send(stopping_event(id, service_.status().jobs.open));
}

}  // namespace launcher::ipc
