#include "ipc/service/session.hpp"

#include <algorithm>
#include <utility>
#include <variant>

#include "ipc/protocol/events.hpp"
#include "ipc/service/output_folder.hpp"
#include "ipc/service/submission.hpp"
#include "launcher/format.hpp"

namespace launcher::ipc {
namespace {

/// Parsing a line this short costs less than handing it to another thread.
constexpr std::size_t kQuickLineBytes = 1024;
/// So does looking up this many external buffers.
constexpr std::size_t kQuickExternals = 256;

/// Whether serving it may touch files, run a compiler or wait for the device.
bool is_slow(const Request& request, const Holdings& holdings) {
  if (const auto* run = std::get_if<RunRequest>(&request)) {
    const auto is_file = [](const auto& input) {
      const auto* value = std::get_if<Value>(&input.second);
      return value != nullptr && value->template is<Value::Object>();
    };
    return std::ranges::any_of(run->data.inputs, is_file) || !run->settings.out.empty() ||
           !run->settings.trace.empty() || holdings.count_externals(run->handle) > kQuickExternals;
  }
  return !std::holds_alternative<CancelRequest>(request) &&
         !std::holds_alternative<StatusRequest>(request) &&
         !std::holds_alternative<WatchRequest>(request) &&
         !std::holds_alternative<StopRequest>(request);
}

}  // namespace

void Session::handle_line(std::string line, Descriptor attached) {
  attached_ = std::move(attached);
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
  if (ready()) attached_ = {};
}

void Session::handle(Request request, RequestId id) {
  if (is_slow(request, holdings_)) {
    offload([this, request = std::move(request), id = std::move(id)] { answer(request, id); });
  } else {
    answer(request, id);
  }
}

void Session::abandon() {
  wake_when_idle();
  if (abandoned_.exchange(true) || idle()) return;
  // There may be tens of thousands, and this thread has other clients.
  service_.starters().post(
      [self = shared_from_this()] { self->service_.scheduler().cancel_all(&self->jobs_); });
}

void Session::close() {
  if (watching_.exchange(false)) service_.unwatch(*peer_);
  holdings_.release_all();
}

void Session::send_events(std::string lines) {
  if (pipelining()) {
    peer_->send_batched(std::move(lines));
  } else {
    peer_->send(std::move(lines));
  }
}

void Session::submission_ended() {
  if (--submissions_ == 0 && (wake_when_idle_ || service_.closing())) peer_->wake();
}

void Session::offload(std::function<void()> step) {
  busy_ = true;
  service_.pool().post_long([self = shared_from_this(), step = std::move(step)] {
    step();
    self->attached_ = {};
    self->busy_ = false;
    self->peer_->wake();
  });
}

void Session::answer_line(const std::string& line) {
  RequestId id;
  try {
    const auto admit = [this](std::size_t tasks, std::size_t size_bytes) {
      holdings_.admit(tasks, size_bytes);
    };
    const auto input_shape = [this](std::int64_t handle, const std::string& name) {
      const Prepared& prepared = *holdings_.prepared(handle);
      return prepared.graph.type(input_named(prepared.graph, name)).shape;
    };
    answer(parse_request(line, id, admit, input_shape), id);
  } catch (...) {
    refuse(current_error(), id);
  }
  if (line.size() >= kMebibyte) service_.tidy_soon();
}

void Session::answer(const Request& request, const RequestId& id) {
  try {
    std::visit([&](const auto& fields) { this->serve(fields, id); }, request);
  } catch (...) {
    refuse(current_error(), id);
  }
}

void Session::refuse(const Error& error, const RequestId& id) {
  if (error.code() == ErrorCode::kDeviceLost) service_.lose_device(error.what());
  peer_->send(error_event(id, error));
}

void Session::prepare_files(Work& work, RunSettings& settings) const {
  if (!settings.umask) settings.umask = peer_->umask();
  std::vector<std::string> names;
  if (!settings.out.empty()) names = work.prepared->graph.output_names();
  std::vector<std::filesystem::path> outputs = output_files(settings.out, names);
  InputFiles taken = work.prepared->files;
  for (const std::filesystem::path& file : work.input_files) taken.add_unwatched(file);
  taken.require_spared_by_outputs(outputs);
  if (!settings.trace.empty()) {
    for (const std::filesystem::path& file : outputs) taken.add_unwatched(file);
    taken.require_spared(settings.trace);
  }
  if (!settings.out.empty()) prepare_output_folder(settings.out, names, settings.umask);
  work.pending_outputs = service_.pending_files().add(std::move(outputs));
  if (!settings.trace.empty()) require_writable(settings.trace);
}

void Session::accept(Work work, RunSettings settings, const RequestId& id) {
  service_.require_open();
  const Prepared& prepared = *work.prepared;
  service_.store().require_room(*holdings_.account(), prepared.size_bytes);
  if (!settings.out.empty() || !settings.trace.empty()) prepare_files(work, settings);

  Scheduler::Needs needs{prepared.streams, prepared.size_bytes,
                         service_.store().room_bytes(*holdings_.account())};
  for (const auto& [buffer, written] : work.buffers) {
    needs.buffers.emplace_back(buffer->claims, written);
  }
  Regions::merge(work.regions);
  needs.buffers.insert(needs.buffers.end(), work.regions.begin(), work.regions.end());
  const auto submission =
      std::make_shared<Submission>(shared_from_this(), id, std::move(work), settings);
  ++submissions_;
  bool has_turn = false;
  try {
    has_turn = service_.scheduler().admit(submission, jobs_, settings, needs);
  } catch (...) {
    --submissions_;
    throw;
  }
  // abandon() may have looked through the open jobs before this one was among them.
  if (abandoned_) service_.scheduler().cancel(*submission);
  // The launch comes first, so that the device works while the event is written.
  if (has_turn) submission->start(0);
  submission->announce(1);
}

void Session::serve(const SubmitRequest& request, const RequestId& id) {
  if (abandoned_) return;
  service_.require_open();
  const std::vector<std::int64_t>& after = request.settings.after;
  const bool files_are_late = !after.empty() && service_.scheduler().any_open(after);
  Work work = resolve(holdings_, holdings_.load(request.dag, files_are_late), request.settings,
                      request.data);
  work.has_late_files = files_are_late && (!work.prepared->late_buffers.empty() ||
                                           work.prepared->files.watches_any());
  accept(std::move(work), request.settings, id);
}

void Session::serve(const PrepareRequest& request, const RequestId& id) {
  if (abandoned_) return;
  service_.require_open();
  const std::shared_ptr<const Prepared> prepared = holdings_.load(request.dag);
  peer_->send(prepared_event(id, holdings_.add(prepared), prepared->graph));
}

void Session::serve(const RunRequest& request, const RequestId& id) {
  if (abandoned_) return;
  Work work =
      resolve(holdings_, holdings_.prepared(request.handle), request.settings, request.data);
  work.has_late_files = !request.settings.after.empty() && work.prepared->files.watches_any();
  accept(std::move(work), request.settings, id);
}

void Session::serve(const StoreRequest& request, const RequestId& id) {
  if (abandoned_) return;
  service_.require_open();
  Work work = resolve(holdings_, request);
  const std::shared_ptr<NamedBuffer> buffer = work.fills;
  std::shared_ptr<NamedBuffer> replaced = service_.store().add(buffer, request.replace);
  try {
    accept(std::move(work), {.mode = Mode::kSerial, .task_events = false}, id);
  } catch (...) {
    service_.store().restore(*buffer, std::move(replaced));
    throw;
  }
}

void Session::serve(const FetchRequest& request, const RequestId& id) {
  if (abandoned_) return;
  service_.require_open();
  accept(resolve(holdings_, request),
         {.mode = Mode::kSerial,
          .task_events = false,
          .umask = request.umask ? request.umask : peer_->umask(),
          .accept_partial = request.accept_partial},
         id);
}

void Session::serve(const ShareRequest& request, const RequestId& id) {
  if (abandoned_) return;
  service_.require_open();
  const std::int64_t handle = holdings_.share(request, attached_);
  attached_ = {};
  peer_->send(
      shared_event(id, handle, request.cuda_event ? 0 : holdings_.block(handle).size_bytes));
}

void Session::serve(const ReleaseRequest& request, const RequestId& id) {
  if (const auto* name = std::get_if<std::string>(&request.what)) {
    service_.store().remove(*service_.store().find(*name));
  } else {
    holdings_.release(std::get<std::int64_t>(request.what));
  }
  peer_->send(plain_event(id, "released"));
}

void Session::serve(CancelRequest request, const RequestId& id) {
  const std::shared_ptr<Scheduler::Series> series = service_.scheduler().find(request.job);
  peer_->send(cancelling_event(id, request.job));
  service_.scheduler().cancel(*series);
}

void Session::serve(StatusRequest /*request*/, const RequestId& id) {
  peer_->send(status_event(id, service_.status()));
}

void Session::serve(WatchRequest /*request*/, const RequestId& id) {
  watching_ = true;
  service_.watch(peer_, id);
}

void Session::serve(StopRequest /*request*/, const RequestId& id) {
  service_.stop();
  peer_->send(stopping_event(id, service_.scheduler().counts().open));
}

}  // namespace launcher::ipc
