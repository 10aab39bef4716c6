#pragma once

#include <functional>

#include "launcher/error.hpp"

namespace launcher {

/// How a framework that submits a graph takes part in each of its runs. Any function may be
/// empty, and none may throw or block.
struct Hooks {
  /// Called inside Launcher::submit(). True lets the submitting thread plan, record and launch, as
  /// Launcher::run() does, so that what the framework keeps for each thread is already warm.
  /// submit() still does not wait for the device.
  std::function<bool()> lends_thread;
  /// Called if a run fails outside its tasks, such as for want of memory. If no task was launched,
  /// that is before Job::order_before() returns, so a caller that never waits still learns of it.
  std::function<void(const Error&)> on_abort;
  /// The framework makes many graphs like this one, with other sizes. Fused kernels are then given
  /// their sizes and strides as they are launched, so that few need compiling.
  bool has_siblings = false;
};

}  // namespace launcher
