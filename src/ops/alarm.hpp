#pragma once

// A task's side of graph/alarm.hpp.

#include <atomic>

#include "graph/alarm.hpp"
#include "kernels/alarm.hpp"

namespace launcher::ops {

/// Only for a task that can raise one.
inline kernels::Alarm alarm_of(const TaskContext& context) {
  return {static_cast<std::uintptr_t*>(context.addresses.back()), graph::mark_of(context.writes)};
}

/// Raises it from the CPU device.
inline void raise_on_cpu(const kernels::Alarm& alarm) {
  std::uintptr_t none = 0;
  std::atomic_ref(*alarm.word).compare_exchange_strong(none, alarm.mark);
}

}  // namespace launcher::ops
