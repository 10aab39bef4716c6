#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

#include "ipc/service/buffer_ledger.hpp"

namespace launcher::ipc {

/// What outlasts a serving process. The supervisor keeps it in shared memory.
struct Ledger {
  /// The last job number given out. It outlasts the supervisor too, so that a job from before any
  /// restart is never taken for a new one.
  std::atomic<std::int64_t>& last_job;
  /// From the time of day in microseconds, so that not even an earlier daemon gave the same.
  std::atomic<std::int64_t> next_handle{std::chrono::system_clock::now().time_since_epoch() /
                                        std::chrono::microseconds(1)};
  std::atomic<int> supervisor_pid{0};
  std::atomic<int> restarts{0};
  /// The latest serving process opened its device.
  std::atomic<bool> ready{false};
  /// Some serving process had a GPU.
  std::atomic<bool> had_gpu{false};
  /// The daemon was told to stop, so no serving process follows this one.
  std::atomic<bool> stopping{false};
  /// For the serving process's Store, and for the supervisor while there is none.
  BufferLedger buffers{};
};

static_assert(std::atomic<std::int64_t>::is_always_lock_free, "a lock would not cross processes");

}  // namespace launcher::ipc
