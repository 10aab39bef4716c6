#pragma once

#include <cstdint>
#include <mutex>
#include <optional>

#include "runtime/services.hpp"

namespace launcher::trace {

/// What a profiler reports for a kernel that does next to nothing.
inline constexpr double kShortestKernelUs = 1;

/// How much further apart two timed events are than the kernel between them is long.
struct StampCosts {
  double in_stream_us = 0;
  double in_replay_us = 0;
};

/// One device's StampCosts, which the first traced run measures. Any thread may call it.
class Calibration {
 public:
  /// Measures them on a borrowed stream, which must be idle, unless an earlier call has.
  runtime::Async find(runtime::Services& services, std::uint32_t borrowed, StampCosts& costs);

 private:
  std::mutex mutex_;
  std::optional<StampCosts> known_;  // Under mutex_.
};

}  // namespace launcher::trace
