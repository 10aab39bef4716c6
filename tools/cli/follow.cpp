#include "tools/cli/follow.hpp"

#include <atomic>
#include <csignal>
#include <filesystem>
#include <utility>

#include "ipc/client/event.hpp"
#include "ipc/protocol/events.hpp"
#include "tools/cli/console.hpp"
#include "tools/cli/job_printer.hpp"

namespace launcher::cli {
namespace {

/// How soon Ctrl-C is noticed and the progress bar redrawn while no events come.
constexpr std::chrono::milliseconds kTick{50};

std::atomic<bool> interrupted{false};

void catch_first_interrupt() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { interrupted = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  ::sigaction(SIGINT, &action, nullptr);
}

ExitStatus conclude(const ipc::Event& last) {
  if (last.has("message")) print_error(last.text("message"));
  if (last.kind() == "error") return exit_status_of_refusal(last.text("code"));
  return last.text("state") == "done" ? kDone : kFailed;
}

/// Output is flushed only when no event is waiting, so a burst costs few writes.
std::optional<std::string> next_line(Channel& channel) {
  if (auto line = channel.receive_for(std::chrono::milliseconds(0))) return line;
  flush_output();
  return channel.receive_for(kTick);
}

}  // namespace

ipc::InputFiles files_named_by(const ControlArguments& arguments) {
  ipc::InputFiles files;
  files.add_unwatched(arguments.dag == "-" ? "/dev/stdin" : arguments.dag);
  for (const std::string& plugin : arguments.engine.plugins) files.add_unwatched(plugin);
  for (const InputArgument& input : arguments.inputs) files.add_unwatched(input.file);
  return files;
}

Value::Object fields_of(const InputArgument& input) {
  Value::Object fields{{"file", input.file.string()}};
  if (input.key) fields.emplace_back("key", *input.key);
  return fields;
}

ipc::SubmitRequest make_request(const ControlArguments& arguments) {
  if (!arguments.trace.empty()) files_named_by(arguments).require_spared(arguments.trace);
  ipc::RunSettings settings = arguments.settings;
  settings.task_events = arguments.json || settings.repeat == 1;
  if (!arguments.trace.empty()) settings.trace = std::filesystem::absolute(arguments.trace);
  if (!arguments.out.empty()) settings.out = std::filesystem::absolute(arguments.out);
  settings.progress = !arguments.json && settings.repeat == 1 && can_redraw();
  ipc::RunData data;
  for (const InputArgument& input : arguments.inputs)
    data.inputs.emplace_back(input.name, Value(fields_of(input)));
  for (const auto& [name, kept] : arguments.bindings) data.bind.emplace_back(name, Value(kept));
  return {ipc::dag_from_argument(arguments.dag), std::move(settings), std::move(data)};
}

ExitStatus follow(Channel& channel, ipc::SubmitRequest request, bool json) {
  JobPrinter printer(request.settings);
  channel.send(std::move(request), {});
  catch_first_interrupt();

  std::optional<std::int64_t> job;
  while (true) {
    const std::optional<std::string> line = next_line(channel);
    if (!line) {
      if (!json) printer.show_progress();
    } else if (json && line->starts_with(ipc::kTaskEventPrefix)) {
      print_line(*line);
    } else if (const ipc::Event event(*line); !event.has("id")) {  // Only a cancel has an id.
      if (event.kind() == "accepted") job = event.integer("job");
      if (json) {
        print_line(*line);
      } else {
        printer.show(event);
      }
      if (event.is_last()) return conclude(event);
    }

    if (!interrupted.exchange(false)) continue;
    if (!job) {
      print_error("interrupted before the job was accepted");
      return kFailed;
    }
    channel.send(ipc::CancelRequest{*job}, {R"("interrupt")"});
  }
}

}  // namespace launcher::cli
