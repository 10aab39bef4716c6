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
  /// Of the open jobs, those whose turn has come.
  std::size_t running = 0;
  std::uint64_t done = 0;
  std::uint64_t failed = 0;
  std::uint64_t cancelled = 0;
};

/// What a job event says beyond the result.
struct JobNotes {
  /// Empty, or where each of the result's outputs was written.
  std::vector<std::filesystem::path> files;
  /// The outputs that went to shared memory.
  std::vector<std::string> shared;
  /// The serving process is about to be replaced.
  bool restarting = false;
  /// It is a watcher's copy, which has no outputs.
  bool watched = false;
};

struct BufferLabel {
  std::string name;
  TensorType type;
  bool kept = false;
  /// A job that failed left it half written.
  bool partial = false;
};

/// What clients hold.
struct MemoryCounts {
  std::size_t handles = 0;
  std::size_t shared_bytes = 0;
  std::size_t buffer_count = 0;
  std::size_t buffer_bytes = 0;
  /// The first few named buffers.
  std::vector<BufferLabel> buffers;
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
  MemoryCounts memory;
  std::size_t free_bytes = 0;
};

std::string accepted_event(const RequestId& id, const JobLabel& label, const GraphLabel& graph,
                           const DeviceInfo& device);
std::string task_events(const RequestId& id, std::int64_t job, std::span<const TaskEvent> tasks);
std::string progress_event(const RequestId& id, std::int64_t job, const LoopCount& loop);
std::string job_event(const RequestId& id, const JobLabel& label, const DeviceInfo& device,
                      const JobResult& result, const JobNotes& notes);
std::string prepared_event(const RequestId& id, std::int64_t handle, const Graph& graph);
std::string shared_event(const RequestId& id, std::int64_t handle, std::size_t size_bytes);
/// An event with no fields of its own, such as "released".
std::string plain_event(const RequestId& id, std::string_view kind);
std::string error_event(const RequestId& id, const Error& error);
std::string status_event(const RequestId& id, const DaemonStatus& status);
std::string cancelling_event(const RequestId& id, std::int64_t job);
std::string stopping_event(const RequestId& id, std::size_t jobs_open);

/// How many numbers and empty lists the inline form of an array has, or more than
/// kMaxInlineValues if it has no inline form.
std::size_t inline_size(const Shape& shape);

}  // namespace launcher::ipc
