#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/array.hpp"      // IWYU pragma: export
#include "launcher/error.hpp"      // IWYU pragma: export
#include "launcher/format.hpp"     // IWYU pragma: export
#include "launcher/graph.hpp"      // IWYU pragma: export
#include "launcher/job.hpp"        // IWYU pragma: export
#include "launcher/kernel.hpp"     // IWYU pragma: export
#include "launcher/meaning.hpp"    // IWYU pragma: export
#include "launcher/operation.hpp"  // IWYU pragma: export
#include "launcher/plan.hpp"       // IWYU pragma: export
#include "launcher/sharing.hpp"    // IWYU pragma: export
#include "launcher/task.hpp"       // IWYU pragma: export
#include "launcher/timeline.hpp"   // IWYU pragma: export

namespace launcher {

/// As MAJOR.MINOR.PATCH.
std::string_view version() noexcept;

inline constexpr int kMaxThreads = 64;

struct LauncherOptions {
  /// "auto" (the first GPU, else the CPU), "cpu" or "cuda:N", which never falls back.
  std::string device = "auto";
  /// Launching workers, up to kMaxThreads. 0 means one a core, at most 8.
  int threads = 0;
  /// Plans kept for graphs of the same structure; the least recently used goes first.
  std::size_t max_cached_plans = 64;
  /// Jobs accepted and not yet ended. Past it, submit() throws kBusy.
  std::size_t max_jobs = 65536;
  /// About how much host memory the cached plans may take. The newest may pass it while its Graph
  /// lives.
  std::size_t max_cached_plan_bytes = std::size_t{512} << 20U;
  /// Keep what `auto` settles on in the cache folder, and start from what is kept there.
  bool store_choices = true;
};

struct DeviceInfo {
  DeviceKind kind = DeviceKind::kCpu;
  /// "cpu" or "cuda:N".
  std::string name;
  /// The model, such as "NVIDIA H100 80GB HBM3".
  std::string description;
  /// Why "auto" chose it; empty if it was named.
  std::string reason;
  /// How many streams can make progress at once (CUDA_DEVICE_MAX_CONNECTIONS on a GPU).
  int hardware_queues = 0;
  /// The GPU's multiprocessors, or the CPU's cores.
  int processors = 0;
  std::size_t memory_bytes = 0;
  /// The most that its memory can move, reads and writes together. 0 if unknown.
  double memory_bytes_per_second = 0;
  /// CUDA_LAUNCH_BLOCKING is in force.
  bool launch_blocking = false;
  /// Settings that hold every job back. Each job's result repeats them.
  std::vector<std::string> warnings;
};

struct LauncherStatus {
  int threads = 0;
  /// Accepted and not yet ended.
  std::size_t jobs_open = 0;
  std::uint64_t jobs_done = 0;
  std::uint64_t jobs_failed = 0;
  std::uint64_t jobs_cancelled = 0;
  std::size_t plans_cached = 0;
  std::uint64_t plans_built = 0;
  std::uint64_t plans_reused = 0;
  std::uint64_t replays_recorded = 0;
  /// Held for jobs, prepared programs and cached plans; not what allocate() gave.
  std::size_t device_bytes = 0;
  /// A kernel faulted, or abandon() was called, so every further job fails with kDeviceLost.
  bool device_lost = false;
};

/// One way to run a plan, as `auto` measured it.
struct Trial {
  Mode mode = Mode::kSerial;
  /// Such as "replay on one stream".
  std::string description;
  bool fused = false;
  std::size_t runs = 0;
  /// The median, leaving out the first run if there were more.
  double elapsed_us = 0;
  /// It is the one that `auto` has settled on.
  bool chosen = false;
};

/// A graph that is checked, planned and loaded on one launcher's device. Copies are cheap.
/// It may run any number of times, also at once: each run has buffers of its own.
class Program {
 public:
  struct Impl;
  explicit Program(std::shared_ptr<const Impl> impl) noexcept : impl_(std::move(impl)) {}

  /// How many streams its first run takes.
  [[nodiscard]] std::size_t streams() const;
  /// Device and host memory for one run, with operations' scratch and without the caller's own.
  [[nodiscard]] std::size_t peak_bytes() const noexcept;
  /// What RunOptions::lent should hold. It may rise when a fused form has been compiled, and fall
  /// when `auto` has settled.
  [[nodiscard]] std::size_t lendable_bytes() const noexcept;

 private:
  friend class Launcher;
  std::shared_ptr<const Impl> impl_;
};

/// Runs graphs on one device. Any number of threads may use it at once.
class Launcher {
 public:
  /// Throws kNoDevice or kInvalidArgument.
  explicit Launcher(const LauncherOptions& options = {});
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  /// Waits for every open job, so it must not be called from a task or a handler.
  ~Launcher();

  /// Plans the graph and loads its kernels, or finds a cached plan of the same structure. It may
  /// run the compiler. Throws kInvalidDag, kUnsupported or kCompileFailed, naming the task.
  Program prepare(const Graph& graph);

  /// Starts a run and returns without waiting for the device. It may launch a few replayable
  /// tasks itself, and calls no other lambda. Throws kInvalidArgument or kBusy; any later failure
  /// is in the job's result.
  Job submit(const Program& program, RunOptions options = {});
  Job submit(const Graph& graph, RunOptions options = {});

  /// Runs and waits, and throws the job's error if it fails. The calling thread may do the
  /// launching itself, which saves a thread switch.
  JobResult run(const Program& program, RunOptions options = {});
  JobResult run(const Graph& graph, RunOptions options = {});

  /// Puts one run on the caller's `stream` as a bare replay, which costs less than a job and has no
  /// result. That takes a program with no declared contents, loop, branch or task that can fail for
  /// its values, whose way of running is settled and is one recording, made by an earlier job for
  /// these addresses. Otherwise it does nothing and returns false. It reads `mode`, `fusion`,
  /// `bind` and `lent` only. Keep the program until the stream has finished the run. The stream
  /// must not be capturing.
  bool try_replay(const Program& program, const RunOptions& options, Stream stream);

  /// Returns at once, and has the program's fused form compiled in the background. True once a run
  /// with Fusion::kOn would not wait for the compiler; until then, call it again now and then.
  bool fuse_ahead(const Program& program);

  /// What `auto` has tried so far for the program's plan, here or where a stored choice was made.
  [[nodiscard]] std::vector<Trial> trials(const Program& program) const;

  // Memory for external buffers that outlasts jobs. Drop each pointer once no open job uses it,
  // and before the launcher ends.

  /// Its contents are undefined. Dropping it never waits for the device. Throws kOutOfMemory.
  std::shared_ptr<void> allocate(std::size_t size_bytes, Memory memory = Memory::kDevice);
  /// Part of another process's allocation, named by cudaIpcGetMemHandle(). Opening and dropping it
  /// may wait for running kernels. Throws kInvalidArgument if the handle is not valid or the part
  /// lies outside the allocation, and kUnsupported on the CPU device.
  std::shared_ptr<void> open_memory(const IpcHandle& handle, std::size_t offset_bytes,
                                    std::size_t size_bytes);
  /// Makes the caller's writable host memory Memory::kPinned until the result, which points to it,
  /// is dropped. Both may wait for running kernels. Throws kInvalidArgument.
  std::shared_ptr<void> pin(void* address, std::size_t size_bytes);
  /// Another process's event, named by cudaIpcGetEventHandle(). Throws as open_memory() does.
  SharedEvent open_event(const IpcHandle& handle);
  /// What the device could still give, to any process.
  [[nodiscard]] std::size_t free_bytes() const;

  /// Returns at once, and frees what dropped programs have left beyond the caches' bounds. The end
  /// of a later job would do that too.
  void trim();

  /// Gives up on a device that is held by work that does not end. Returns at once. Each job that
  /// waits for the device, now or later, fails with kDeviceLost and `reason`, naming its tasks in
  /// flight. Those go on running: keep their external memory, and end the process without
  /// destroying the launcher, which would wait for them.
  void abandon(const std::string& reason);

  [[nodiscard]] const DeviceInfo& device() const noexcept;
  [[nodiscard]] LauncherStatus status() const;

 private:
  struct Engine;
  std::unique_ptr<Engine> engine_;
};

}  // namespace launcher
