#pragma once

#include <chrono>
#include <cstddef>
#include <optional>

namespace launcher::ipc {

inline constexpr std::size_t kMebibyte = std::size_t{1} << 20U;

/// What one client may ask of the service.
struct Limits {
  /// In one DAG.
  std::size_t max_tasks = 4'000'000;
  /// Accepted and not yet ended.
  std::size_t max_jobs = 65536;
  /// Prepared DAGs, shared memories, events and named buffers together.
  std::size_t max_handles = 16384;
  /// Named buffers, shared memory and the memory of its jobs.
  std::size_t max_memory_bytes = 262144 * kMebibyte;
  /// For a job that gives none. Zero means none.
  std::chrono::milliseconds job_timeout{0};
  /// How long a job's kernels may go on after its timeout, before the device is given up with all
  /// that every client holds. Without it, they run to their end.
  std::optional<std::chrono::milliseconds> timeout_grace;
};

}  // namespace launcher::ipc
