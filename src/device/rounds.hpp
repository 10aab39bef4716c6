#pragma once

// What decides, before each round, whether a body runs. A kernel, the CPU device and the host all
// use this one rule.

#include <cstdint>

#ifdef __CUDACC__
#define LAUNCHER_ANYWHERE __host__ __device__
#else
#define LAUNCHER_ANYWHERE
#endif

namespace launcher::device {

/// Words in pinned memory that all of a run's tasks and the host share.
struct Signals {
  /// See graph/alarm.hpp.
  std::uint64_t alarm = 0;
  /// Set by the host to end every loop.
  std::uint64_t stop = 0;
  /// Set by a loop that has ended early, for that or for an alarm.
  std::uint64_t interrupted = 0;
};

/// What a loop tells the host, in pinned memory.
struct LoopStatus {
  enum State : std::uint64_t {  // NOLINT(performance-enum-size): it is stored as a word.
    kNotBegun,
    kRunning,
    kDone,
    kStopped,
    kOverrun
  };

  std::uint64_t rounds = 0;
  std::uint64_t state = kNotBegun;
};

/// A loop's own notes, in the memory of whatever drives it. They need no first contents.
struct LoopNotes {
  std::uint64_t rounds;
  std::uint64_t polled_ns;
};

struct Decision {
  /// Null if there is none. It holds if any of `mask` is set in its `condition_bytes`.
  const void* condition = nullptr;
  std::uint64_t mask = 0;
  std::uint32_t condition_bytes = 0;
  bool is_loop = false;
  std::uint64_t limit = 0;
  /// The alarm of a loop whose condition still holds at its limit.
  std::uint64_t mark = 0;
  Signals* signals = nullptr;
  LoopStatus* status = nullptr;
  LoopNotes* notes = nullptr;
};

LAUNCHER_ANYWHERE inline std::uint64_t load_word(const std::uint64_t& word) {
#ifdef __CUDA_ARCH__
  return *static_cast<const volatile std::uint64_t*>(&word);
#else
  return __atomic_load_n(&word, __ATOMIC_RELAXED);
#endif
}

LAUNCHER_ANYWHERE inline void store_word(std::uint64_t& word, std::uint64_t value) {
#ifdef __CUDA_ARCH__
  *static_cast<volatile std::uint64_t*>(&word) = value;
#else
  __atomic_store_n(&word, value, __ATOMIC_RELAXED);
#endif
}

LAUNCHER_ANYWHERE inline bool holds(const Decision& decision) {
  const void* at = decision.condition;
  switch (decision.condition_bytes) {
    case 1:
      return (*static_cast<const std::uint8_t*>(at) & decision.mask) != 0;
    case 2:
      return (*static_cast<const std::uint16_t*>(at) & decision.mask) != 0;
    case 4:
      return (*static_cast<const std::uint32_t*>(at) & decision.mask) != 0;
    default:
      return (*static_cast<const std::uint64_t*>(at) & decision.mask) != 0;
  }
}

/// Whether the first body is to run now. `is_first` says that no round has run yet. A GPU takes
/// long to reach pinned memory, so with a `period_ns` it looks there only that often.
LAUNCHER_ANYWHERE inline bool decide(const Decision& decision, bool is_first,
                                     std::uint64_t now_ns = 0, std::uint64_t period_ns = 0) {
  if (!decision.is_loop) return holds(decision);
  LoopNotes notes = is_first ? LoopNotes{0, now_ns - period_ns} : *decision.notes;
  if (!is_first) ++notes.rounds;
  const bool goes_on =
      decision.condition != nullptr ? holds(decision) : notes.rounds < decision.limit;
  const bool polls = now_ns - notes.polled_ns >= period_ns;
  LoopStatus::State state = goes_on ? LoopStatus::kRunning : LoopStatus::kDone;
  Signals& signals = *decision.signals;
  if (goes_on && notes.rounds == decision.limit) {
    state = LoopStatus::kOverrun;
    if (load_word(signals.alarm) == 0) store_word(signals.alarm, decision.mark);
  } else if (goes_on && polls) {
    if ((load_word(signals.stop) | load_word(signals.alarm)) != 0) state = LoopStatus::kStopped;
    notes.polled_ns = now_ns;
  }
  *decision.notes = notes;
  if (polls || state != LoopStatus::kRunning) {
    store_word(decision.status->rounds, notes.rounds);
    store_word(decision.status->state, state);
  }
  // An inner loop's status is overwritten in the next round of the outer one.
  if (state == LoopStatus::kStopped) store_word(signals.interrupted, 1);
  return state == LoopStatus::kRunning;
}

}  // namespace launcher::device
