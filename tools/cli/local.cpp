#include <fmt/core.h>

#include <atomic>
#include <condition_variable>
#include <limits>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "ipc/protocol/line_buffer.hpp"
#include "ipc/service/session.hpp"
#include "launcher/format.hpp"
#include "launcher/text.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/console.hpp"
#include "tools/cli/follow.hpp"
#include "tools/cli/pass_printer.hpp"
#include "tools/cli/plan_printer.hpp"

namespace launcher::cli {
namespace {

/// Carries a session's events to the main thread, so that a slow terminal never holds up a job.
/// Repeats wait for it to empty, which bounds it at one run's events.
class Mailbox final : public ipc::Peer {
 public:
  void send(std::string lines) override {
    const std::scoped_lock lock(mutex_);
    unread_ += lines;
    changed_.notify_one();
  }

  void when_caught_up(std::function<void()> resume) override {
    std::unique_lock lock(mutex_);
    if (!unread_.empty()) {
      waiters_.push_back(std::move(resume));
      return;
    }
    lock.unlock();
    resume();
  }

  void wake() override {
    const std::scoped_lock lock(mutex_);
    changed_.notify_one();
  }

  std::string take_for(std::chrono::milliseconds timeout) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, timeout, [this] { return !unread_.empty(); });
    std::string lines = std::exchange(unread_, {});
    const std::vector<std::function<void()>> waiters = std::exchange(waiters_, {});
    lock.unlock();
    for (const auto& resume : waiters) resume();
    return lines;
  }

  template <typename Condition>
  void wait_until(Condition condition) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, condition);
  }

 private:
  std::mutex mutex_;  // Guards all that follows.
  std::condition_variable changed_;
  std::string unread_;
  std::vector<std::function<void()>> waiters_;
};

/// The daemon's own service, without the socket.
class LocalChannel final : public Channel {
 public:
  explicit LocalChannel(const EngineArguments& engine)
      : service_(engine.launcher, load_registry(engine),
                 {.max_tasks = SIZE_MAX, .max_memory_bytes = SIZE_MAX}, ledger_) {}

  ~LocalChannel() override {
    session_->abandon();
    mailbox_->wait_until([this] { return session_->idle(); });
    session_->close();
  }

  void send(ipc::Request request, const ipc::RequestId& id) override {
    mailbox_->wait_until([this] { return session_->ready(); });
    session_->handle(std::move(request), id);
  }

  std::optional<std::string> receive_for(std::chrono::milliseconds timeout) override {
    if (!lines_.has_line()) lines_.append(mailbox_->take_for(timeout));
    if (!lines_.has_line()) return std::nullopt;
    return lines_.take_text();
  }

 private:
  std::atomic<std::int64_t> last_job_{0};
  ipc::Ledger ledger_{last_job_};
  ipc::Service service_;
  std::shared_ptr<Mailbox> mailbox_ = std::make_shared<Mailbox>();
  std::shared_ptr<ipc::Session> session_ = std::make_shared<ipc::Session>(service_, mailbox_);
  ipc::LineBuffer lines_{std::numeric_limits<std::size_t>::max()};
};

Graph load(const ipc::DagSource& dag, const EngineArguments& engine) {
  return read_dag(*ipc::document_of(dag), dag.origin, load_registry(engine));
}

}  // namespace

ExitStatus run(const ControlArguments& arguments) {
  ipc::SubmitRequest request = make_request(arguments);
  set_up_process();
  LocalChannel channel(arguments.engine);
  return follow(channel, std::move(request), arguments.json);
}

ExitStatus plan(const ControlArguments& arguments) {
  const Graph graph = load(ipc::dag_from_argument(arguments.dag), arguments.engine);
  if (arguments.passes) {
    print((arguments.json ? passes_as_json : passes_as_text)(graph, describe_passes(graph)));
    return kDone;
  }
  auto* format = plan_as_text;
  if (arguments.dot) format = plan_as_dot;
  if (arguments.json) format = plan_as_json;
  print(format(graph, describe_plan(graph), describe_fusion(graph)));
  return kDone;
}

ExitStatus check(const ControlArguments& arguments) {
  const ipc::DagSource source = ipc::dag_from_argument(arguments.dag);
  const Graph graph = load(source, arguments.engine);
  print_line(fmt::format(
      "{}: ok, {}, {}, {}", printable(source.origin.source), count_of(graph.task_count(), "task"),
      count_of(graph.buffer_count(), "buffer"), count_of(graph.output_names().size(), "output")));
  return kDone;
}

}  // namespace launcher::cli
