#include <fmt/format.h>

#include <filesystem>
#include <utility>
#include <variant>
#include <vector>

#include "ipc/client/autostart.hpp"
#include "ipc/client/event.hpp"
#include "ipc/protocol/json.hpp"
#include "launcher/text.hpp"
#include "tools/cli/commands.hpp"
#include "tools/cli/console.hpp"
#include "tools/cli/follow.hpp"
#include "tools/cli/job_printer.hpp"

namespace launcher::cli {
namespace {

namespace fs = std::filesystem;

class RemoteChannel final : public Channel {
 public:
  explicit RemoteChannel(ipc::Client client) : client_(std::move(client)) {}

  void send(ipc::Request request, const ipc::RequestId& id) override { client_.send(request, id); }

  std::optional<std::string> receive_for(std::chrono::milliseconds timeout) override {
    return client_.receive_for(timeout);
  }

 private:
  ipc::Client client_;
};

/// The launcherd beside this program, else the one on PATH.
fs::path find_daemon() {
  std::error_code failure;
  const fs::path sibling = fs::read_symlink("/proc/self/exe", failure).parent_path() / "launcherd";
  return fs::exists(sibling, failure) ? sibling : "launcherd";
}

ipc::Client connect(const ControlArguments& arguments) {
  return ipc::Client::connect(ipc::resolve_address(arguments.socket).path);
}

/// Sends a request that has one reply, and prints that, through `describe` unless it is JSON.
ExitStatus ask(ipc::Client& client, const ipc::Request& request, bool json,
               void (*describe)(const ipc::Event&)) {
  client.send(request);
  const std::string line = client.receive();
  const ipc::Event reply(line);
  if (json) print_line(line);
  if (reply.kind() == "error") {
    print_error(reply.text("message"));
    return exit_status_of_refusal(reply.text("code"));
  }
  if (!json) describe(reply);
  return kDone;
}

void describe_status(const ipc::Event& status) {
  const auto row = [](std::string_view name, const std::string& text) {
    print_line(fmt::format("{:<8} {}", name, text));
  };
  const auto number = [&](std::string_view name) { return status.integer(name); };

  row("daemon", fmt::format("{}, version {}, pid {}, {}", printable(status.text("state")),
                            printable(status.text("version")), number("pid"),
                            count_of(number("restarts"), "restart")));
  row("device", describe_device(status));
  row("workers", std::to_string(number("threads")));
  row("memory", format_bytes(number("device_bytes")));
  row("clients", std::to_string(number("clients")));
  row("jobs", fmt::format("{} open, {} done, {} failed, {} cancelled", number("jobs_open"),
                          number("jobs_done"), number("jobs_failed"), number("jobs_cancelled")));
  std::vector<std::int64_t> jobs;
  for (const Value& job : status.at("jobs").as_list()) jobs.push_back(job.as_integer());
  if (!jobs.empty()) {
    row("open", fmt::format("{}{}", fmt::join(jobs, " "),
                            number("jobs_open") > std::ssize(jobs) ? " ..." : ""));
  }
  row("plans", fmt::format("{} cached, {} built, {} reused, {} recorded", number("plans_cached"),
                           number("plans_built"), number("plans_reused"),
                           count_of(number("replays_recorded"), "replay")));
  for (const std::string& warning : status.texts("warnings")) print_warning(warning);
}

}  // namespace

ExitStatus submit(const ControlArguments& arguments) {
  ipc::SubmitRequest request = make_request(arguments);
  // Text that is not UTF-8 cannot be sent, but the parser can say where it goes wrong, or read it.
  if (const auto* piped = std::get_if<ipc::DagText>(&request.dag.content);
      piped != nullptr && !ipc::is_utf8(piped->text)) {
    request.dag.content = parse_json(piped->text, request.dag.origin.source);
  }

  const ipc::Address address = ipc::resolve_address(arguments.socket);
  ipc::Attached attached = ipc::connect_or_start(address, find_daemon());
  if (!attached.started_log.empty()) {
    print_note(
        fmt::format("started launcherd; it exits after {} s without a client, and logs to {}",
                    ipc::kAutostartIdleExit.count(), attached.started_log.string()));
  }
  RemoteChannel channel(std::move(attached.client));
  return follow(channel, std::move(request), arguments.json);
}

ExitStatus status(const ControlArguments& arguments) {
  ipc::Client client = connect(arguments);
  return ask(client, ipc::StatusRequest{}, arguments.json, describe_status);
}

ExitStatus cancel(const ControlArguments& arguments) {
  ipc::Client client = connect(arguments);
  return ask(client, ipc::CancelRequest{arguments.job}, arguments.json,
             [](const ipc::Event& reply) {
               print_line(fmt::format("cancelling job {}", reply.integer("job")));
             });
}

ExitStatus stop(const ControlArguments& arguments) {
  ipc::Client client = connect(arguments);
  const ExitStatus asked =
      ask(client, ipc::StopRequest{}, arguments.json, [](const ipc::Event& reply) {
        const std::int64_t open = reply.integer("jobs_open");
        if (open > 0) print_line("waiting for " + count_of(open, "job"));
      });
  if (asked != kDone) return asked;
  flush_output();
  client.wait_until_closed();
  if (!arguments.json) print_line("stopped");
  return kDone;
}

}  // namespace launcher::cli
