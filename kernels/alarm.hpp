#pragma once

#include <cstdint>

#include "kernels/numbers.hpp"

namespace launcher::kernels {

/// How a kernel fails its job: see src/graph/alarm.hpp. To raise it is to write `mark` to `word`,
/// unless that has one already: a task that fails for what an earlier one left must not hide it.
struct Alarm {
  std::uintptr_t* word;
  std::uintptr_t mark;
};

/// A GPU's threads may race, since any of their marks will do.
LAUNCHER_PORTABLE void raise_alarm(const Alarm& alarm) {
#ifdef __CUDA_ARCH__
  volatile std::uintptr_t* word = alarm.word;
  if (*word == 0) *word = alarm.mark;
#else
  std::uintptr_t none = 0;
  __atomic_compare_exchange_n(alarm.word, &none, alarm.mark, false, __ATOMIC_RELAXED,
                              __ATOMIC_RELAXED);
#endif
}

}  // namespace launcher::kernels
