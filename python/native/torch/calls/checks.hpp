// Turns the integers and truth values that a call reads into guards.
#pragma once

#include "torch/calls/recording.hpp"

namespace launcher::pytorch {

struct Read {
  /// Of a slot that holds nothing else.
  View view;
  std::size_t steps_before = 0;
  std::uint64_t word = 0;
};

/// Throws a Refusal if a value depends on the call's effects, or takes much of its work.
std::vector<Recording::Check> plan_checks(std::span<const Read> reads, const Steps& steps,
                                          const Regions& regions);

/// False if plan_checks() is sure to refuse the read, whatever follows it.
bool can_be_checked(const Read& read, const Steps& steps, const Regions& regions);

}  // namespace launcher::pytorch
