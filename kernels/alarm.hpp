#pragma once

#include <cstdint>

namespace launcher::kernels {

/// How a kernel fails its job: see src/graph/alarm.hpp. To raise it is to write `mark` to `word`,
/// unless that has one already: a task that fails for what an earlier one left must not hide it.
struct Alarm {
  std::uintptr_t* word;
  std::uintptr_t mark;
};

}  // namespace launcher::kernels
