#pragma once

#include <cstdint>

#include "exec/async.hpp"

namespace launcher::exec {

struct Services;

/// What a profiler reports for a kernel that does next to nothing.
inline constexpr double kShortestKernelUs = 1;

/// How much further apart two timed events are than the kernel between them is long.
struct StampCosts {
  double in_stream_us = 0;
  double in_replay_us = 0;
};

/// Measures them on a borrowed stream, which must be idle, unless an earlier call has.
Async find_stamp_costs(Services& services, std::uint32_t borrowed, StampCosts& costs);

}  // namespace launcher::exec
