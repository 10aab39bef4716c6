#pragma once

#include <chrono>
#include <filesystem>
#include <functional>

#include "ipc/service/ledger.hpp"

namespace launcher::ipc {

/// Calls `serve` in a child process, whose exit status is what it returns, and again in a new one
/// whenever that ends before Ledger::stopping is set. The child starts with SIGTERM and SIGINT
/// blocked, and dies with this process.
///
/// SIGTERM and SIGINT reach the child as SIGTERM; `kill_after` later, or on a second SIGINT, it is
/// killed. Returns the last child's exit status, at once if the first never became ready.
/// The caller must have no other threads, and must not have used CUDA.
/// Ledger::last_job is kept in `job_file`. Throws kIoError if that is some other file.
int supervise(const std::function<int(Ledger&)>& serve, const std::filesystem::path& job_file,
              std::chrono::milliseconds kill_after);

}  // namespace launcher::ipc
