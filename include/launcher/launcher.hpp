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
#include "launcher/operation.hpp"  // IWYU pragma: export
#include "launcher/plan.hpp"       // IWYU pragma: export
#include "launcher/task.hpp"       // IWYU pragma: export

namespace launcher {

/// For example "0.1.0".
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
  /// Held for jobs, prepared programs and cached plans.
  std::size_t device_bytes = 0;
  /// A kernel faulted, so every further job fails with kDeviceLost.
  bool device_lost = false;
};

namespace exec {
struct Loaded;
}

/// A graph that is checked, planned and loaded on one launcher's device. Copies are cheap.
/// It may run any number of times, also at once: each run has buffers of its own.
class Program {
 public:
  explicit Program(std::shared_ptr<const exec::Loaded> loaded) noexcept
      : loaded_(std::move(loaded)) {}

 private:
  friend class Launcher;
  std::shared_ptr<const exec::Loaded> loaded_;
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

  [[nodiscard]] const DeviceInfo& device() const noexcept;
  [[nodiscard]] LauncherStatus status() const;

 private:
  struct Engine;
  std::unique_ptr<Engine> engine_;
};

}  // namespace launcher
