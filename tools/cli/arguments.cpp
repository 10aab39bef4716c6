#include "tools/cli/arguments.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <chrono>
#include <optional>
#include <vector>

#include "launcher/text.hpp"

namespace launcher::cli {
namespace {

constexpr std::int64_t kMaxSeconds = 1'000'000;
constexpr std::int64_t kMaxLimit = 1'000'000;

/// An option that takes a decimal number from `least` to `most`. CLI11's own conversion would
/// read 010 as 8.
template <typename Number, typename Store>
CLI::Option* add_number(CLI::App& app, const std::string& name, Number least, Number most,
                        Store store, const std::string& help) {
  const auto read = [=](const std::string& text) {
    Number number{};
    const char* end = text.data() + text.size();
    const std::from_chars_result result = std::from_chars(text.data(), end, number);
    if (result.ec != std::errc() || result.ptr != end || !(number >= least && number <= most)) {
      throw CLI::ValidationError(
          name, fmt::format("{} is not a number from {} to {}", quote(text), least, most));
    }
    store(number);
  };
  return app.add_option_function<std::string>(name, read, help)->type_name("N");
}

void add_seconds(CLI::App& app, const std::string& name, std::chrono::milliseconds& time,
                 const std::string& help) {
  const auto store = [&time](double seconds) {
    time = std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
  };
  add_number<double>(app, name, 0, kMaxSeconds, store, help)->type_name("SECONDS");
}

void add_limit(CLI::App& app, const std::string& name, std::size_t& limit, std::size_t unit,
               const std::string& help) {
  add_number<std::size_t>(
      app, name, 1, kMaxLimit, [&limit, unit](std::size_t count) { limit = count * unit; },
      fmt::format("{} (default: {})", help, limit / unit));
}

/// An empty path is most likely an unset shell variable, and must not pass for the default.
void add_path(CLI::App& app, const std::string& name, std::string& path, const std::string& kind,
              const std::string& help) {
  app.add_option(name, path, help)->type_name(kind)->check([](const std::string& text) {
    return std::string(text.empty() ? "the path is empty" : "");
  });
}

void add_socket(CLI::App& app, std::string& socket) {
  add_path(app, "--socket", socket, "PATH",
           "The daemon's socket (default: $LAUNCHER_SOCKET, else one for each user)");
}

void add_plugins(CLI::App& app, EngineArguments& engine) {
  app.add_option("--plugin", engine.plugins, "A library of further operations; may be repeated")
      ->type_name("LIB.so")
      ->allow_extra_args(false);
}

void add_engine(CLI::App& app, EngineArguments& engine) {
  app.add_option("--device", engine.launcher.device, "auto (the default), cpu or cuda:N")
      ->type_name("D");
  add_number(
      app, "--threads", 1, kMaxThreads,
      [&engine](int threads) { engine.launcher.threads = threads; },
      "Launching workers (default: one a core, at most 8)");
  add_plugins(app, engine);
}

void add_dag(CLI::App& app, ControlArguments& arguments) {
  app.add_option("DAG", arguments.dag, "A DAG file, or - for standard input")
      ->type_name("")
      ->required();
}

void add_run_options(CLI::App& app, ControlArguments& arguments) {
  add_dag(app, arguments);
  app.add_flag("--json", arguments.json, "Print events, one a line");
  add_path(app, "--out", arguments.out, "DIR", "Write each output as DIR/<name>.npy");
  const auto set_mode = [&arguments](const std::string& name) {
    try {
      arguments.mode = parse_mode(name);
    } catch (const Error& error) {
      throw CLI::ValidationError("--mode", error.what());
    }
  };
  app.add_option_function<std::string>("--mode", set_mode,
                                       "auto (the default), serial, threads or replay")
      ->type_name("MODE");
  add_number<std::int64_t>(
      app, "--repeat", 1, ipc::kMaxRepeat,
      [&arguments](std::int64_t runs) { arguments.repeat = runs; }, "Run it N times in a row");
}

void add_query_options(CLI::App& app, ControlArguments& arguments) {
  add_socket(app, arguments.socket);
  app.add_flag("--json", arguments.json, "Print the daemon's reply");
}

/// Names the first word that `app` could not place, with the nearest command or option.
std::optional<std::string> describe_stray_word(const CLI::App& app) {
  const std::vector<std::string> stray = app.remaining();
  if (stray.empty()) {
    const std::vector<CLI::App*> chosen = app.get_subcommands();
    return chosen.empty() ? std::nullopt : describe_stray_word(*chosen.front());
  }
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  for (const CLI::Option* option : app.get_options()) names.push_back(option->get_name());
  const std::vector<std::string_view> known(names.begin(), names.end());
  return "did not expect " + quote(stray.front()) + suggestion(stray.front(), known);
}

/// Gives a status if the program should exit.
std::optional<ExitStatus> parse(CLI::App& app, int argc, char** argv) {
  app.set_version_flag("--version", fmt::format("{} {}", app.get_name(), version()));
  try {
    app.parse(argc, argv);
    return std::nullopt;
  } catch (const CLI::Success& request) {
    app.exit(request);
    return kDone;
  } catch (const CLI::ParseError& error) {
    fmt::print(stderr, "{0}: {1}\nRun \"{0} --help\" for the usage.\n", app.get_name(),
               describe_stray_word(app).value_or(printable(error.what())));
    return kBadInput;
  }
}

}  // namespace

std::variant<DaemonArguments, ExitStatus> parse_daemon_arguments(int argc, char** argv) {
  DaemonArguments arguments;
  ipc::ServerOptions& server = arguments.server;
  CLI::App app("Runs task DAGs for the clients of a Unix socket.", "launcherd");
  add_socket(app, arguments.socket);
  add_engine(app, arguments.engine);
  add_seconds(app, "--idle-exit", server.idle_exit,
              "Exit after this long without a client (default: never)");
  add_seconds(app, "--stop-timeout", server.stop_timeout,
              fmt::format("How long jobs may go on after a stop (default: {})",
                          std::chrono::duration<double>(server.stop_timeout).count()));
  add_limit(app, "--max-clients", server.max_clients, 1, "Connections at once");
  add_limit(app, "--max-line-mib", server.max_line_bytes, ipc::kMebibyte, "The longest request");
  add_limit(app, "--max-unread-mib", server.max_unread_bytes, ipc::kMebibyte,
            "Events that a client may leave unread");
  if (const auto status = parse(app, argc, argv)) return *status;
  return arguments;
}

std::variant<ControlArguments, ExitStatus> parse_control_arguments(int argc, char** argv) {
  ControlArguments arguments;
  CLI::App app("Runs and inspects task DAGs.", "launcherctl");
  app.require_subcommand(1);
  const auto add = [&](Command command, const char* name, const char* help) -> CLI::App& {
    return *app.add_subcommand(name, help)->callback([&, command] { arguments.command = command; });
  };

  CLI::App& submit = add(Command::kSubmit, "submit", "Run a DAG through the daemon");
  add_run_options(submit, arguments);
  add_socket(submit, arguments.socket);

  CLI::App& run = add(Command::kRun, "run", "Run a DAG in this process");
  add_run_options(run, arguments);
  add_engine(run, arguments.engine);

  CLI::App& plan = add(Command::kPlan, "plan", "Show a DAG's streams, waits and memory");
  add_dag(plan, arguments);
  CLI::Option* dot = plan.add_flag("--dot", arguments.dot, "Print it for Graphviz");
  plan.add_flag("--json", arguments.json, "Print it as one JSON object")->excludes(dot);
  add_plugins(plan, arguments.engine);

  CLI::App& check = add(Command::kCheck, "check", "Validate a DAG without running it");
  add_dag(check, arguments);
  add_plugins(check, arguments.engine);

  add_query_options(add(Command::kStatus, "status", "Show the daemon's state"), arguments);

  CLI::App& cancel = add(Command::kCancel, "cancel", "Cancel a job in the daemon");
  add_number<std::int64_t>(
      cancel, "JOB", 1, INT64_MAX, [&](std::int64_t job) { arguments.job = job; },
      "A number from submit or status")
      ->required();
  add_query_options(cancel, arguments);

  add_query_options(add(Command::kStop, "stop", "Stop the daemon once its jobs have ended"),
                    arguments);

  app.footer("Exit status: 0 done, 1 failed or cancelled, 2 bad input, 3 no daemon.");
  if (const auto status = parse(app, argc, argv)) return *status;
  return arguments;
}

}  // namespace launcher::cli
