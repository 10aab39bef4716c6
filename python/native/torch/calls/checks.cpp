#include "torch/calls/checks.hpp"

#include "torch/record/recorder.hpp"

namespace launcher::pytorch {
namespace {

// Each check waits for the device, and its steps are run again by the call itself.
constexpr std::size_t kMostChecks = 3;
constexpr std::size_t kFreeSteps = 24;
constexpr std::size_t kMostSteps = 96;
constexpr std::size_t kStepsACheckedStep = 4;

// The steps that a value depends on. Null if it is the same on every call.
std::optional<std::vector<bool>> sources_of(const Read& read, const Steps& steps,
                                            const Regions& regions) {
  std::vector<bool> is_source(steps.size());
  std::vector<bool> is_needed(regions.all.size());
  is_needed[read.view.slot] = true;
  bool varies = false;
  const auto is_external = [&](std::size_t slot) { return regions[slot].is_external(); };
  for (std::size_t i = read.steps_before; i-- > 0;) {
    const Step& step = steps[i];
    if (std::ranges::none_of(step.writes, [&](std::size_t slot) { return is_needed[slot]; }))
      continue;
    if (step.draws_on_host || step.random_offset || step.op->is_foreign ||
        std::ranges::any_of(step.writes, is_external)) {
      throw Refusal(std::string(kReadsValues));
    }
    is_source[i] = true;
    for (const std::size_t slot : step.reads) is_needed[slot] = true;
    varies |= std::ranges::any_of(step.reads, is_external);
  }
  return varies ? std::optional(std::move(is_source)) : std::nullopt;
}

// Indices that are the same on every call have been in range before.
bool can_fault_after(const Read& read, const Steps& steps, const Regions& regions) {
  std::vector<bool> varies(regions.all.size());
  for (std::size_t slot = 0; slot < varies.size(); ++slot)
    varies[slot] = regions[slot].is_external();
  const auto does_vary = [&](std::size_t slot) { return bool{varies[slot]}; };
  const auto is_new_index = [&](const Operand& operand) {
    return c10::isIntegralType(operand.view.layout.dtype, false) && varies[operand.view.slot];
  };
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    const bool has_own_ways = step.op->checks_values || step.op->is_foreign || step.op->is_random;
    if (i >= read.steps_before && !is_harmless(step) &&
        (has_own_ways || std::ranges::any_of(step.views, is_new_index))) {
      return true;
    }
    if (!has_own_ways && std::ranges::none_of(step.reads, does_vary)) continue;
    for (const std::size_t slot : step.writes) varies[slot] = true;
  }
  return false;
}

}  // namespace

bool can_be_checked(const Read& read, const Steps& steps, const Regions& regions) {
  try {
    const auto sources = sources_of(read, steps, regions);
    return !sources || std::cmp_less_equal(std::ranges::count(*sources, true), kMostSteps);
  } catch (const Refusal&) {
    return false;
  }
}

std::vector<Recording::Check> plan_checks(std::span<const Read> reads, const Steps& steps,
                                          const Regions& regions) {
  std::vector<Recording::Check> checks;
  std::vector<std::vector<bool>> chosen;
  for (const Read& read : reads) {
    const auto sources = sources_of(read, steps, regions);
    if (!sources) continue;
    // A step that could fault waits for the values that were read before it.
    bool joins = !checks.empty();
    for (std::size_t i = 0; i < steps.size() && joins; ++i) {
      joins = !(*sources)[i] || chosen.back()[i] || is_harmless(steps[i]);
    }
    if (!joins) {
      checks.emplace_back().guards_no_step = !can_fault_after(read, steps, regions);
      chosen.emplace_back(steps.size());
    }
    for (std::size_t i = 0; i < steps.size(); ++i)
      chosen.back()[i] = chosen.back()[i] || (*sources)[i];
    checks.back().exchange.results.push_back(read.view);
    checks.back().words.push_back(read.word);
  }
  std::size_t total = 0;
  for (const std::vector<bool>& some : chosen) total += std::ranges::count(some, true);
  if (checks.size() > kMostChecks ||
      total > std::max(kFreeSteps, steps.size() / kStepsACheckedStep)) {
    throw Refusal(std::string(kReadsValues));
  }
  for (std::size_t check = 0; check < checks.size(); ++check) {
    for (std::size_t i = 0; i < steps.size(); ++i) {
      if (chosen[check][i]) checks[check].steps.push_back(steps[i]);
    }
  }
  return checks;
}

}  // namespace launcher::pytorch
