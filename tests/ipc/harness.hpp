#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "ipc/client/client.hpp"
#include "ipc/client/event.hpp"
#include "tests/ipc/process.hpp"

namespace launcher::testing {

/// A program of this build.
std::string program(const std::string& name);
/// The plugin built from test_operations.cpp.
std::string test_plugin();
/// A file of the repository, which the variable LAUNCHER_SOURCE_DIR can relocate.
std::string source_file(const std::string& name);

/// Runs launcherctl to its end.
Outcome launcherctl(const TempFolder& folder, Words arguments, const ProcessOptions& options = {});

/// A real launcherd on a private socket. At the end it is stopped, and its log must show no
/// sanitizer's report.
class Daemon {
 public:
  /// Returns once it answers. Unless `arguments` names a device, it has the CPU and test_plugin().
  explicit Daemon(const Words& arguments = {}, const ProcessOptions& options = {});
  ~Daemon();

  [[nodiscard]] const TempFolder& folder() const noexcept { return folder_; }
  [[nodiscard]] std::string socket() const { return folder_ / "socket"; }
  [[nodiscard]] Process& process() noexcept { return process_; }
  [[nodiscard]] ipc::Client connect() const { return ipc::Client::connect(socket()); }
  [[nodiscard]] ipc::Event status() const;
  void await_status(const std::string& field, std::int64_t value) const;

 private:
  TempFolder folder_;
  Process process_;
};

/// Holds a task of test_plugin() until open() is called or the gate is destroyed.
class Gate {
 public:
  Gate(const TempFolder& folder, const std::string& name) : path_(folder / name) {}
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { open(); }

  /// A DAG whose one task waits here.
  [[nodiscard]] std::string dag(const std::string& op = "gate") const;
  void await_arrival() const;
  void open() const;

 private:
  std::string path_;
};

/// Three tasks, left, right and join, whose output y is [3, 8, 15]. It has no line breaks.
std::string small_dag();
/// `tasks` delays of `microseconds` each, one after another.
std::string delay_chain(int tasks, int microseconds);
/// A DAG that takes far longer than a test, unless it is cancelled.
std::string endless_dag();

/// A submit request's line. `fields` is more JSON members, such as `"id": 1`.
std::string submit_line(std::string_view dag, std::string_view fields = {});

/// These throw if the daemon stays silent.
ipc::Event next_event(ipc::Client& client);
/// Reads to the last event of a request.
std::vector<ipc::Event> events_to_last(ipc::Client& client);
/// Sends a line, and gives the last event that answers it.
ipc::Event ask(ipc::Client& client, std::string_view line);

std::vector<ipc::Event> parse_events(const std::string& lines);
std::string to_json(const Value& value);
/// "code: message" of an error or a failed job.
std::string problem(const ipc::Event& event);
/// A member of an output as JSON, or "absent".
std::string output_field(const ipc::Event& job, const std::string& output, const std::string& name);

}  // namespace launcher::testing
