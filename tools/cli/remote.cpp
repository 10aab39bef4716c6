#include <fmt/format.h>
#include <sys/stat.h>

#include <filesystem>
#include <utility>
#include <vector>

#include "ipc/client/autostart.hpp"
#include "ipc/client/event.hpp"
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

ipc::Client connect_or_start(const ControlArguments& arguments) {
  ipc::Attached attached =
      ipc::connect_or_start(ipc::resolve_address(arguments.socket), find_daemon());
  if (!attached.started_log.empty()) {
    print_note(
        fmt::format("started launcherd; it exits after {} s without a client, and logs to {}",
                    ipc::kAutostartIdleExit.count(), attached.started_log.string()));
  }
  return std::move(attached.client);
}

/// The daemon would take the name of one of this process's descriptors for its own.
void require_shared_meaning(const fs::path& file) {
  const std::string name = file.lexically_normal();
  for (const std::string_view prefix : {"/dev/fd/", "/dev/std", "/dev/tty", "/proc/self/"}) {
    if (!name.starts_with(prefix)) continue;
    throw Error(ErrorCode::kInvalidArgument,
                fmt::format("the daemon cannot write to this process's {}; give a file or a named "
                            "pipe, or use \"run\"",
                            quote(name)));
  }
}

/// It can only be read by setting it, which is safe while there is one thread.
fs::perms own_umask() {
  const mode_t mask = ::umask(S_IRWXG | S_IRWXO);
  ::umask(mask);
  return static_cast<fs::perms>(mask);
}

/// Sends a request, and prints its last reply, through `describe` unless it is JSON.
ExitStatus ask(ipc::Client& client, const ipc::Request& request, bool json,
               void (*describe)(const ipc::Event&)) {
  client.send(request);
  std::string line;
  for (ProgressBar bar; line.empty() || !ipc::Event(line).is_last();) {
    line = client.receive_for(std::chrono::milliseconds(100)).value_or("");
    bar.update("waiting for the daemon");
  }
  const ipc::Event reply(line);
  if (json) print_line(line);
  if (reply.kind() == "error") {
    print_error(reply.text("message"));
    return exit_status_of_refusal(reply.text("code"));
  }
  if (reply.kind() == "job" && reply.text("state") != "done") {
    print_error(reply.has("message") ? reply.text("message") : "the job was cancelled");
    return kFailed;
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
  const auto bytes = [&](std::string_view name) { return format_bytes(number(name)); };
  row("memory",
      fmt::format("{} for jobs, {} in {}, {} shared; {} of {} free", bytes("device_bytes"),
                  bytes("buffer_bytes"), count_of(number("buffer_count"), "named buffer"),
                  bytes("shared_bytes"), bytes("free_bytes"), bytes("memory_bytes")));
  for (const auto& [name, buffer] : status.at("buffers").as_object()) {
    row("buffer", printable(name) + ": " + to_string(type_in(buffer.as_object())) +
                      (ipc::member_of(buffer, "partial") != nullptr ? ", half written" : ""));
  }
  row("clients",
      fmt::format("{}, with {}", number("clients"), count_of(number("handles"), "handle")));
  row("queue", fmt::format("{} running, {} waiting", number("jobs_running"),
                           number("jobs_open") - number("jobs_running")));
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

std::string describe_watched(const ipc::Event& event) {
  const std::string kind = event.kind();
  std::string text = fmt::format("job {}: ", event.integer("job"));
  if (kind == "accepted") {
    text += "accepted, " + count_of(event.integer("tasks"), "task");
    if (event.has("name")) text += ", " + event.text("name");
  } else if (kind == "task") {
    text += fmt::format("task {} {}", event.text("task"), event.text("state"));
  } else {
    text += fmt::format("{} after {}", event.text("state"),
                        format_time(event.at("elapsed_us").as_number()));
  }
  if (event.has("message")) text += ": " + event.text("message");
  return printable(text);
}

/// Prints events until the connection closes. Returns false if the daemon cut it off.
bool watch_until_closed(ipc::Client& client, bool json) {
  client.send(ipc::WatchRequest{});
  try {
    while (true) {
      std::optional<std::string> line = client.receive_for({});
      if (!line && !flush_output()) return false;
      if (!line) line = client.receive();
      const ipc::Event event(*line);
      if (json) print_line(*line);
      if (event.kind() == "error") {
        print_error(event.text("message"));
        return false;
      }
      if (!json) print_line(event.has("job") ? describe_watched(event) : "watching");
    }
  } catch (const ipc::ConnectionError&) {
    return true;
  }
}

}  // namespace

ExitStatus submit(const ControlArguments& arguments) {
  ipc::SubmitRequest request = make_request(arguments);
  require_shared_meaning(request.settings.trace);
  if (!arguments.out.empty() || !arguments.trace.empty()) request.settings.umask = own_umask();
  RemoteChannel channel(connect_or_start(arguments));
  return follow(channel, std::move(request), arguments.json);
}

ExitStatus status(const ControlArguments& arguments) {
  ipc::Client client = connect(arguments);
  return ask(client, ipc::StatusRequest{}, arguments.json, describe_status);
}

ExitStatus watch(const ControlArguments& arguments) {
  const fs::path socket = ipc::resolve_address(arguments.socket).path;
  // After a restart the socket is still there, and after a stop it is not.
  for (std::optional client = connect(arguments); client;
       client = ipc::Client::try_connect(socket)) {
    if (!watch_until_closed(*client, arguments.json)) return kFailed;
  }
  std::error_code ignored;
  if (!fs::exists(socket, ignored)) return kDone;
  throw ipc::ConnectionError("lost the daemon on " + printable(socket.string()));
}

ExitStatus store(const ControlArguments& arguments) {
  Value::Object buffer = fields_of(input_from(arguments.name, arguments.file));
  if (!arguments.dtype.empty()) buffer.emplace_back("dtype", arguments.dtype);
  ipc::Client client = connect_or_start(arguments);
  return ask(
      client,
      ipc::StoreRequest{
          .name = arguments.name, .buffer = buffer, .keep = true, .replace = arguments.replace},
      arguments.json, [](const ipc::Event& /*reply*/) { print_line("stored"); });
}

ExitStatus fetch(const ControlArguments& arguments) {
  const ipc::FetchRequest request{arguments.name, fs::absolute(arguments.file), own_umask(),
                                  arguments.settings.accept_partial};
  require_shared_meaning(request.file);
  ipc::Client client = connect(arguments);
  return ask(client, request, arguments.json,
             [](const ipc::Event& /*reply*/) { print_line("saved"); });
}

ExitStatus release(const ControlArguments& arguments) {
  ipc::Client client = connect(arguments);
  return ask(client, ipc::ReleaseRequest{arguments.name}, arguments.json,
             [](const ipc::Event& /*reply*/) { print_line("released"); });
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
