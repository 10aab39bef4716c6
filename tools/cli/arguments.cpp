#include "tools/cli/arguments.hpp"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <chrono>
#include <optional>
#include <set>
#include <vector>

#include "launcher/text.hpp"

namespace launcher::cli {
namespace {

constexpr std::int64_t kMaxSeconds = 1'000'000;
constexpr std::int64_t kMaxLimit = 1'000'000'000;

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

template <typename Milliseconds>
void add_seconds(CLI::App& app, const std::string& name, Milliseconds& time,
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

template <typename Choice>
void add_choice(CLI::App& app, const std::string& name, Choice& choice,
                Choice (*parse)(std::string_view), const std::string& kind,
                const std::string& help) {
  const auto read = [=, &choice](const std::string& text) {
    try {
      choice = parse(text);
    } catch (const Error& error) {
      throw CLI::ValidationError(name, error.what());
    }
  };
  app.add_option_function<std::string>(name, read, help)->type_name(kind);
}

/// An option that may be repeated, once for each NAME.
template <typename Store>
void add_pairs(CLI::App& app, const std::string& name, const std::string& kind, Store store,
               const std::string& help) {
  const auto read = [=](const std::vector<std::string>& pairs) {
    std::set<std::string> seen;
    for (const std::string& pair : pairs) {
      const std::size_t sign = pair.find('=');
      if (sign == 0 || sign == std::string::npos || sign + 1 == pair.size()) {
        throw CLI::ValidationError(name, fmt::format("{} is not {}", quote(pair), kind));
      }
      const std::string buffer = pair.substr(0, sign);
      if (!seen.insert(buffer).second)
        throw CLI::ValidationError(name, quote(buffer) + " is given twice");
      store(buffer, pair.substr(sign + 1));
    }
  };
  app.add_option_function<std::vector<std::string>>(name, read, help + "; may be repeated")
      ->type_name(kind)
      ->allow_extra_args(false);
}

void add_run_options(CLI::App& app, ControlArguments& arguments) {
  ipc::RunSettings& settings = arguments.settings;
  add_dag(app, arguments);
  app.add_flag("--json", arguments.json, "Print JSON, one object a line");
  add_pairs(
      app, "--input", "NAME=FILE[:KEY]",
      [&arguments](const std::string& name, const std::string& file) {
        arguments.inputs.push_back(input_from(name, file));
      },
      "A buffer's contents for this run");
  add_path(app, "--out", arguments.out, "DIR", "Write each output as DIR/<name>.npy");
  add_path(app, "--trace", arguments.trace, "FILE", "Write a run's timeline, for Perfetto");
  add_choice(app, "--mode", settings.mode, parse_mode, "MODE",
             "auto (the default), serial, threads or replay");
  add_choice(app, "--fusion", settings.fusion, parse_fusion, "WHEN",
             "Join tasks into generated kernels: auto (the default), on or off");
  add_number<std::int64_t>(
      app, "--repeat", 1, ipc::kMaxRepeat,
      [&settings](std::int64_t runs) { settings.repeat = runs; }, "Run it N times in a row");
}

void add_sharing_options(CLI::App& app, ipc::RunSettings& settings) {
  add_seconds(app, "--timeout", settings.timeout, "Fail a run that takes longer");
  add_number(
      app, "--priority", 0, kMaxPriority, [&settings](int level) { settings.priority = level; },
      fmt::format("From 0 (the default) to {}, the most urgent", kMaxPriority));
  add_number<std::int64_t>(
      app, "--after", 1, INT64_MAX, [&settings](std::int64_t job) { settings.after = {job}; },
      "Run only once that job is done")
      ->type_name("JOB");
  app.add_flag("--accept-partial", settings.accept_partial,
               "Take named buffers that a failed job left half written as they are");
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

InputArgument input_from(std::string name, const std::string& text) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const auto is_file = [&](const std::string& path) { return fs::is_regular_file(path, ignored); };
  for (std::size_t colon = text.find(':'); colon != std::string::npos && !is_file(text);
       colon = text.find(':', colon + 1)) {
    if (!is_file(text.substr(0, colon))) continue;
    return {std::move(name), fs::absolute(text.substr(0, colon), ignored), text.substr(colon + 1)};
  }
  return {std::move(name), fs::absolute(text, ignored)};
}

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
  ipc::Limits& limits = server.limits;
  add_limit(app, "--max-tasks", limits.max_tasks, 1, "Tasks in a DAG");
  add_limit(app, "--max-jobs", limits.max_jobs, 1, "A client's open jobs");
  add_limit(app, "--max-handles", limits.max_handles, 1, "A client's handles and named buffers");
  add_limit(app, "--max-memory-mib", limits.max_memory_bytes, ipc::kMebibyte, "A client's memory");
  add_seconds(app, "--job-timeout", limits.job_timeout,
              "The timeout of a job that gives none (default: none)");
  add_seconds(app, "--timeout-grace", limits.timeout_grace,
              "Restart, losing all named buffers, if a kernel outlasts a timeout by this "
              "(default: never)");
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
  add_sharing_options(submit, arguments.settings);
  add_pairs(
      submit, "--bind", "NAME=KEPT",
      [&](const std::string& name, const std::string& kept) {
        arguments.bindings.emplace_back(name, kept);
      },
      "The named buffer that is an external buffer's memory");
  add_socket(submit, arguments.socket);

  CLI::App& run = add(Command::kRun, "run", "Run a DAG in this process");
  add_run_options(run, arguments);
  add_engine(run, arguments.engine);

  CLI::App& explain = add(Command::kExplain, "explain", "Say if a DAG overlapped, and if not, why");
  add_run_options(explain, arguments);
  add_engine(explain, arguments.engine);
  add_path(explain, "--svg", arguments.svg, "FILE", "Draw the timeline");
  add_path(explain, "--evidence", arguments.evidence, "FILE", "Save what the verdict rests on");

  CLI::App& plan = add(Command::kPlan, "plan", "Show a DAG's streams, waits, memory and fusion");
  add_dag(plan, arguments);
  CLI::Option* dot = plan.add_flag("--dot", arguments.dot, "Print it for Graphviz");
  plan.add_flag("--json", arguments.json, "Print it as one JSON object")->excludes(dot);
  plan.add_flag("--passes", arguments.passes, "Show the graph after each pass instead")
      ->excludes(dot);
  add_plugins(plan, arguments.engine);

  CLI::App& check = add(Command::kCheck, "check", "Validate a DAG without running it");
  add_dag(check, arguments);
  add_plugins(check, arguments.engine);

  add_query_options(add(Command::kStatus, "status", "Show the daemon's state"), arguments);

  add_query_options(add(Command::kWatch, "watch", "Follow the events of all jobs"), arguments);

  CLI::App& cancel = add(Command::kCancel, "cancel", "Cancel a job in the daemon");
  add_number<std::int64_t>(
      cancel, "JOB", 1, INT64_MAX, [&](std::int64_t job) { arguments.job = job; },
      "A number from submit or status")
      ->required();
  add_query_options(cancel, arguments);

  CLI::App& store = add(Command::kStore, "store", "Keep an array on the daemon's device");
  store.add_option("NAME", arguments.name, "What DAGs call it")->type_name("")->required();
  store.add_option("FILE", arguments.file, "Its contents, as FILE or FILE:KEY")
      ->type_name("")
      ->required();
  store.add_option("--dtype", arguments.dtype, "Convert it to this type")->type_name("TYPE");
  store.add_flag("--replace", arguments.replace, "Take the name even if a buffer has it");
  add_query_options(store, arguments);

  CLI::App& fetch = add(Command::kFetch, "fetch", "Save a named buffer as a .npy file");
  fetch.add_option("NAME", arguments.name, "From store or status")->type_name("")->required();
  fetch.add_option("FILE", arguments.file, "Where to save it")->type_name("")->required();
  fetch.add_flag("--accept-partial", arguments.settings.accept_partial,
                 "Take it as it is, even if a failed job left it half written");
  add_query_options(fetch, arguments);

  CLI::App& release = add(Command::kRelease, "release", "Free a named buffer in the daemon");
  release.add_option("NAME", arguments.name, "From store or status")->type_name("")->required();
  add_query_options(release, arguments);

  add_query_options(add(Command::kStop, "stop", "Stop the daemon once its jobs have ended"),
                    arguments);

  app.footer("Exit status: 0 done, 1 failed or cancelled, 2 bad input, 3 no daemon.");
  if (const auto status = parse(app, argc, argv)) return *status;
  return arguments;
}

}  // namespace launcher::cli
