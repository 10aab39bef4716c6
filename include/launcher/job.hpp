#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "launcher/array.hpp"
#include "launcher/error.hpp"
#include "launcher/sharing.hpp"
#include "launcher/task.hpp"
#include "launcher/timeline.hpp"

namespace launcher {

enum class Mode : std::uint8_t {
  kAuto,     ///< Starts as kThreads, or kReplay for a loop; then keeps the fastest mode measured.
  kSerial,   ///< One task at a time on one stream: the reference.
  kThreads,  ///< Workers launch chains of tasks, each on the chain's stream.
  kReplay,   ///< The plan is recorded once, as a CUDA graph on a GPU, and launched whole.
};
/// Whether the passes rewrite the graph, so that connected pointwise tasks run as one kernel, and
/// identical ones once.
enum class Fusion : std::uint8_t {
  kAuto,  ///< Under Mode::kAuto, once compiled and if that measures faster. Else not.
  kOff,
  kOn,  ///< In any mode, and from the first run, which therefore waits for the compiler.
};
enum class TaskState : std::uint8_t { kDone, kFailed, kSkipped, kCancelled };
enum class JobState : std::uint8_t { kDone, kFailed, kCancelled };

std::string_view to_string(Mode mode) noexcept;
std::string_view to_string(Fusion fusion) noexcept;
std::string_view to_string(TaskState state) noexcept;
std::string_view to_string(JobState state) noexcept;
/// Both throw kInvalidArgument, with the names that there are.
Mode parse_mode(std::string_view name);
Fusion parse_fusion(std::string_view name);

/// The end of one task. kDone means finished on the device.
struct TaskEvent {
  TaskId task{};
  std::string id;
  TaskState state = TaskState::kDone;
  /// The worker that launched it; -1 if another thread did, or none.
  int worker = -1;
  /// The stream that it, or the replay that holds it, was launched on; -1 if none.
  int stream = -1;
  /// Why it failed.
  std::string message;
  /// For a `while` or a `repeat`: how many rounds it ran.
  std::optional<std::int64_t> rounds;
};

/// How far a `while` or a `repeat` has got. One inside another's body is not listed.
struct LoopCount {
  std::string id;
  std::int64_t rounds = 0;
  /// Its `max_rounds` or `times`.
  std::int64_t limit = 0;
};

struct NamedArray {
  std::string name;
  Array array;
};

struct JobResult {
  JobState state = JobState::kDone;
  /// Set if the job failed: the first failure.
  std::optional<Error> error;
  /// The mode that ran, never kAuto.
  Mode mode = Mode::kThreads;
  /// Whether it ran as some pass had rewritten it.
  bool fused = false;
  /// Under kAuto, whether the choice of mode is final.
  bool settled = false;
  /// From handing the run to the workers until it was known to be complete. It leaves out setting
  /// the declared contents, recording a replay, reading outputs and calling handlers.
  std::chrono::duration<double, std::micro> elapsed{};
  /// Empty unless the job is done.
  std::vector<NamedArray> outputs;
  /// What held the job back, such as why it could not be replayed.
  std::vector<std::string> warnings;
  /// Set under RunOptions::trace, unless nothing was launched or the device faulted.
  std::shared_ptr<const Timeline> timeline;
  /// How each task ended, which tells what a job that is not done left in the caller's memory.
  /// Empty if none was launched or all were done. After an integer `sum` or `div` or an index
  /// fails, all count as failed. So does a loop that was cancelled between its rounds.
  std::vector<TaskState> task_states;
  /// Each of the graph's loops, unless nothing was launched.
  std::vector<LoopCount> loops;

  /// Throws kInvalidArgument if there is no such output.
  [[nodiscard]] const Array& output(std::string_view name) const;
};

inline constexpr int kMaxPriority = 2;

struct RunOptions {
  Mode mode = Mode::kAuto;
  Fusion fusion = Fusion::kAuto;
  /// From 0 to kMaxPriority. Each level has streams of its own, and a GPU starts the waiting
  /// blocks of a higher level first.
  int priority = 0;
  /// This run's addresses for external buffers.
  std::vector<std::pair<BufferId, void*>> bind;
  /// Device memory of the caller's for this run's temporaries, aligned to 256 bytes and apart from
  /// its buffers, so that programs that never overlap can share it. It is not used if the program
  /// has declared buffers or needs more.
  std::span<std::byte> lent;
  /// This run's contents for declared buffers.
  std::vector<std::pair<BufferId, Array>> inputs;
  /// The job starts after the work that this stream holds at submit(). It must not be capturing.
  std::optional<Stream> after_stream;
  /// The job starts once this has happened. Until then it holds no stream, and can be cancelled.
  std::optional<SharedEvent> after_event;
  /// Measure each task, into JobResult::timeline. That slows the run, so `auto` ignores its time.
  bool trace = false;
  /// False leaves JobResult::outputs empty, and saves the copies.
  bool read_outputs = true;

  /// Gets every task once, in batches, never before the tasks that it depends on.
  /// A job's handlers run one at a time on a thread of the launcher's. They may be slow, call
  /// CUDA, and submit or cancel jobs. What they throw becomes a warning.
  std::function<void(std::span<const TaskEvent>)> on_tasks;
  /// Called exactly once, after the last on_tasks.
  std::function<void(const JobResult&)> on_done;
  /// A promise that the handlers never block. They then run on the thread that detects
  /// completion, which saves a thread switch.
  bool quick_handlers = false;
};

/// A submitted run. Any thread may use it. Dropping it neither waits nor cancels.
class Job {
 public:
  class Impl;
  explicit Job(std::shared_ptr<Impl> impl) noexcept : impl_(std::move(impl)) {}

  /// Counts from 1 within its launcher.
  [[nodiscard]] std::uint64_t id() const noexcept;

  /// Blocks until the device has finished the job and its handlers have returned. A failure is in
  /// the result. The calling thread may launch tasks of this job that no worker has yet taken.
  /// Throws kInvalidArgument if called from one of the job's own handlers.
  JobResult wait() const;  // NOLINT(modernize-use-nodiscard): waiting alone is a use.
  /// Whether the job ended within `timeout`.
  [[nodiscard]] bool wait_for(std::chrono::nanoseconds timeout) const;

  /// Returns at once. Work already on the device finishes, and the rest is dropped. A loop ends
  /// between two rounds.
  void cancel() const noexcept;

  /// Returns at once, with the loops that are under way.
  [[nodiscard]] std::vector<LoopCount> running_loops() const;

  /// Makes later work on `stream` wait for the job's tasks. It blocks until they are all launched,
  /// not until they finish. The stream must not be capturing.
  void order_before(Stream stream) const;

 private:
  std::shared_ptr<Impl> impl_;
};

}  // namespace launcher
