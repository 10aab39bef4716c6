#include "tests/ipc/harness.hpp"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "ipc/protocol/json.hpp"

namespace launcher::testing {
namespace {

namespace fs = std::filesystem;

fs::path program_folder() { return fs::read_symlink("/proc/self/exe").parent_path(); }

Words daemon_command(const std::string& socket, const Words& arguments) {
  Words command{program("launcherd"), "--socket", socket, "--threads", "2"};
  if (std::ranges::find(arguments, "--device") == arguments.end()) {
    command.insert(command.end(), {"--device", "cpu", "--plugin", test_plugin()});
  }
  command.insert(command.end(), arguments.begin(), arguments.end());
  return command;
}

void expect_no_sanitizer_report(const std::string& log) {
  EXPECT_EQ(log.find("Sanitizer"), std::string::npos) << log;
}

}  // namespace

std::string program(const std::string& name) { return program_folder() / name; }

std::string test_plugin() { return program_folder().parent_path() / "lib/libtest_operations.so"; }

std::string source_file(const std::string& name) {
  const char* folder = std::getenv("LAUNCHER_SOURCE_DIR");
  return fs::absolute(folder != nullptr ? folder : LAUNCHER_SOURCE_DIR) / name;
}

Outcome launcherctl(const TempFolder& folder, Words arguments, const ProcessOptions& options) {
  arguments.insert(arguments.begin(), program("launcherctl"));
  Outcome outcome = Process(arguments, folder, options).wait();
  expect_no_sanitizer_report(outcome.err);
  return outcome;
}

Daemon::Daemon(const Words& arguments, const ProcessOptions& options)
    : process_(daemon_command(socket(), arguments), folder_, options) {
  std::optional<ipc::Client> client;
  await("the daemon's socket", [&] {
    if (!process_.running()) throw std::runtime_error("the daemon ended: " + process_.err());
    client = ipc::Client::try_connect(socket());
    return client.has_value();
  });
  client->send(ipc::StatusRequest{});
  client->finish_sending();
  next_event(*client);
  client->wait_until_closed();
}

Daemon::~Daemon() {
  try {
    if (process_.running()) {
      process_.signal(SIGTERM);
      EXPECT_EQ(process_.wait().status, 0) << process_.err();
    }
    expect_no_sanitizer_report(process_.err());
  } catch (const std::exception& error) {
    ADD_FAILURE() << error.what();
  }
}

ipc::Event Daemon::status() const {
  ipc::Client client = connect();
  client.send(ipc::StatusRequest{});
  return next_event(client);
}

void Daemon::await_status(const std::string& field, std::int64_t value) const {
  await(fmt::format("{} to be {}", field, value), [&] { return status().integer(field) == value; });
}

std::string Gate::dag(const std::string& op) const {
  return fmt::format(R"({{"tasks": [{{"id": "held", "op": "{}", "text": "{}"}}]}})", op, path_);
}

void Gate::await_arrival() const {
  await("a task to reach " + path_, [this] { return fs::exists(path_ + ".reached"); });
}

void Gate::open() const { std::ofstream(path_).close(); }

std::string small_dag() {
  return R"({"name": "small", "buffers": {"x": {"data": [1, 2, 3]}}, "tasks": [)"
         R"({"id": "left", "op": "mul", "in": ["x", "x"], "out": "l"}, )"
         R"({"id": "right", "op": "mul", "in": ["x", 2], "out": "r"}, )"
         R"({"id": "join", "op": "add", "in": ["l", "r"], "out": "y"}], "outputs": ["y"]})";
}

std::string delay_chain(int tasks, int microseconds) {
  std::string dag =
      fmt::format(R"({{"tasks": [{{"id": "t0", "op": "delay", "us": {}}})", microseconds);
  for (int i = 1; i < tasks; ++i) {
    dag += fmt::format(R"(, {{"id": "t{}", "op": "delay", "us": {}, "after": ["t{}"]}})", i,
                       microseconds, i - 1);
  }
  return dag + "]}";
}

std::string endless_dag() { return delay_chain(4000, 20000); }

std::string submit_line(std::string_view dag, std::string_view fields) {
  return fmt::format(R"({{"request": "submit", {}{}"dag": {}}})", fields,
                     fields.empty() ? "" : ", ", dag) +
         '\n';
}

ipc::Event next_event(ipc::Client& client) {
  std::optional<std::string> line;
  await("an event",
        [&] { return (line = client.receive_for(std::chrono::seconds(1))).has_value(); });
  return ipc::Event(*line);
}

std::vector<ipc::Event> events_to_last(ipc::Client& client) {
  std::vector<ipc::Event> events{next_event(client)};
  while (!events.back().is_last()) events.push_back(next_event(client));
  return events;
}

ipc::Event ask(ipc::Client& client, std::string_view line) {
  client.send_bytes(line);
  if (!line.ends_with('\n')) client.send_bytes("\n");
  return events_to_last(client).back();
}

std::vector<ipc::Event> parse_events(const std::string& lines) {
  std::vector<ipc::Event> events;
  std::istringstream stream(lines);
  for (std::string line; std::getline(stream, line);) events.emplace_back(line);
  return events;
}

std::string to_json(const Value& value) {
  std::string text;
  ipc::JsonWriter(text).value(value);
  return text;
}

std::string problem(const ipc::Event& event) {
  return event.text("code") + ": " + event.text("message");
}

std::string output_field(const ipc::Event& job, const std::string& output,
                         const std::string& name) {
  if (!job.has("outputs")) return problem(job);
  const Value* entry = find(job.at("outputs").as_object(), output);
  const Value* field = entry != nullptr ? find(entry->as_object(), name) : nullptr;
  return field != nullptr ? to_json(*field) : "absent";
}

}  // namespace launcher::testing
