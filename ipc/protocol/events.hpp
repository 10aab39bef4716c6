#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ipc/protocol/requests.hpp"
#include "launcher/launcher.hpp"

// Each function here returns whole lines, with their line breaks.
namespace launcher::ipc {

/// The most values of one output, and of all of a job's, that travel as JSON numbers.
inline constexpr std::size_t kMaxInlineValues = 4096;
inline constexpr std::size_t kMaxInlineValuesPerJob = 65536;

/// Every task event starts with this, so a reader can pass over them without parsing.
inline constexpr std::string_view kTaskEventPrefix = R"({"event":"task",)";

/// Which job an event is about.
struct JobLabel {
  std::int64_t job = 0;
  /// From 1 to `repeat`.
  std::int64_t run = 1;
  std::int64_t repeat = 1;
};

struct GraphLabel {
  std::string name;
  std::size_t tasks = 0;
};

struct JobCounts {
  std::size_t open = 0;
  std::uint64_t done = 0;
  std::uint64_t failed = 0;
  std::uint64_t cancelled = 0;
};

struct DaemonStatus {
  std::string_view state;
  int pid = 0;
  int serving_pid = 0;
  int restarts = 0;
  std::size_t clients = 0;
  JobCounts jobs;
  /// The oldest open jobs.
  std::vector<std::int64_t> open_jobs;
  DeviceInfo device;
  LauncherStatus launcher;
};

std::string accepted_event(const RequestId& id, const JobLabel& label, const GraphLabel& graph,
                           const DeviceInfo& device);
std::string task_events(const RequestId& id, std::int64_t job, std::span<const TaskEvent> tasks);
/// `files` is empty, or says where each of the result's outputs was written.
std::string job_event(const RequestId& id, const JobLabel& label, const DeviceInfo& device,
                      const JobResult& result, std::span<const std::filesystem::path> files);
std::string error_event(const RequestId& id, const Error& error);
std::string status_event(const RequestId& id, const DaemonStatus& status);
std::string cancelling_event(const RequestId& id, std::int64_t job);
std::string stopping_event(const RequestId& id, std::size_t jobs_open);

/// How many numbers and empty lists the inline form of an array has, or more than
/// kMaxInlineValues if it has no inline form.
std::size_t inline_size(const Shape& shape);

}  // namespace launcher::ipc
