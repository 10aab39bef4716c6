#pragma once

// A task's side of graph/alarm.hpp.

#include "graph/alarm.hpp"
#include "kernels/alarm.hpp"

namespace launcher::ops {

/// Only for a task that can raise one.
inline kernels::Alarm alarm_of(const TaskContext& context) {
  return {static_cast<std::uintptr_t*>(context.addresses.back()), graph::mark_of(context.writes)};
}

}  // namespace launcher::ops
