#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/launcher.hpp"

namespace launcher {

/// One way of running a graph, measured.
struct Measurement {
  /// The median of `runs` runs without tracing.
  double elapsed_us = 0;
  std::size_t runs = 0;
  /// Of a further run, which tracing stretches if its tasks are short.
  Timeline timeline;
};

/// An edge that carries no data: `later` only overwrites what `earlier` reads or writes.
struct ReuseEdge {
  std::uint32_t earlier = 0;
  std::uint32_t later = 0;
  /// Empty if it has no name.
  std::string buffer;
};

/// All that a verdict rests on. Tasks are numbered by index_of(TaskId).
struct Evidence {
  DeviceInfo device;
  Mode requested = Mode::kAuto;
  /// What `auto` tried, if it was requested.
  std::vector<Trial> trials;
  /// Unfused, on one stream: each task has the device to itself.
  Measurement serial;
  /// Unfused, replayed if possible, with everything side by side that may be.
  Measurement spread;
  /// As requested.
  Measurement chosen;
  std::vector<ReuseEdge> reuse_edges;
  /// ExplainOptions::labels.
  std::vector<std::string> labels;
  std::vector<std::string> warnings;
};

enum class Cause : std::uint8_t {
  kOverlapped,
  kDependencyChain,
  kLaunchBound,
  kComputeSaturated,
  kMemoryBound,
  kTransferBound,
  kPageableCopy,
  kLaunchBlocking,
};
/// For example "launch_bound".
std::string_view to_string(Cause cause) noexcept;

struct Finding {
  Cause code = Cause::kOverlapped;
  /// The ids of the few tasks that matter most, and the label of each, or else its id again.
  std::vector<std::string> tasks;
  std::vector<std::string> labels;
  /// What was measured, and what to do next.
  std::string evidence;
  std::string advice;
};

struct Explanation {
  /// The code of the first finding.
  Cause verdict = Cause::kOverlapped;
  double speedup_over_serial = 1;
  /// The most that any schedule of these tasks could gain over `serial` on this device.
  double best_speedup = 1;
  /// The tasks' times, each by itself: in all, and along the longest path.
  double work_us = 0;
  double critical_path_us = 0;
  std::vector<TaskId> critical_path;
  /// The weightiest first. Never empty.
  std::vector<Finding> findings;
  /// Such as too few hardware queues.
  std::vector<std::string> warnings;
  /// `evidence.chosen.timeline` is the one to draw.
  Evidence evidence;
};

struct ExplainOptions {
  /// The run to explain. Its handlers are not called, and its outputs are not read.
  RunOptions run;
  /// What findings call each task, by index_of(TaskId), such as a module or a source line.
  /// A task whose label is missing or empty goes by its id.
  std::vector<std::string> labels;
  /// Workspaces that tasks declare and may hardly touch. They count as neither traffic nor reuse.
  std::vector<BufferId> scratch;
  /// How long `auto` gets to settle. After that, the fastest mode so far is explained.
  std::chrono::duration<double> patience = std::chrono::seconds(15);
};

/// Runs the graph some dozens of times, and says whether its tasks overlapped and, if not, why.
/// External buffers that it writes are copied first and restored between runs, so they end as one
/// run leaves them. Whatever else a task does happens on every run. Blocks; throws the error of a
/// run that fails, kOutOfMemory, or kInvalidArgument if the graph has no tasks.
Explanation explain(Launcher& launcher, const Graph& graph, const ExplainOptions& options = {});

/// The RunOptions that differ between the runs of an explanation.
struct Probe {
  Mode mode = Mode::kAuto;
  Fusion fusion = Fusion::kAuto;
  bool trace = false;
};
/// Restores whatever the last run changed, runs the program once as told, and waits for the result.
using RunOnce = std::function<JobResult(const Probe&)>;

/// The same for a caller that makes the runs itself. `program` is `graph`, prepared. Only the mode
/// and fusion of `options.run` are used. `run_once` is called on this thread, and may throw to
/// stop.
Explanation explain(const Launcher& launcher, const Graph& graph, const Program& program,
                    const RunOnce& run_once, const ExplainOptions& options = {});

/// The verdict alone: a pure function, which needs no device. Throws kInvalidArgument if the
/// evidence does not fit together.
Explanation explain(Evidence evidence);

/// Compact JSON, written as save_text() does.
void save_evidence(const std::filesystem::path& file, const Evidence& evidence);
/// Throws kIoError or kInvalidArgument, with the file's name and the cause.
Evidence load_evidence(const std::filesystem::path& file);

// In each of these, any bytes in a name come out as plain text. Each ends with a newline.

/// A short report, without a timeline.
std::string report_text(const Explanation& explanation);
/// One object on one line: `verdict`, `speedup_over_serial`, `findings` and more.
std::string report_json(const Explanation& explanation);

/// Chrome trace JSON on one line, for Perfetto: a row for each worker and stream, and an arrow for
/// each wait.
std::string chrome_trace(const Timeline& timeline);
/// A line for each worker and stream, for a terminal that is `columns` wide.
std::string timeline_text(const Timeline& timeline, int columns = 100);
std::string timeline_svg(const Timeline& timeline);

}  // namespace launcher
