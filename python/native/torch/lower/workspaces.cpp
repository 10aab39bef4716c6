#include "torch/lower/workspaces.hpp"

#include <algorithm>

namespace launcher::pytorch {
namespace {

// The workspace that came free last by `start`, or else the one that comes free first.
std::size_t best_fit(const std::vector<std::size_t>& free_at, std::size_t start) {
  const auto misfit = [&](std::size_t time) {
    return time <= start ? std::pair(false, start - time) : std::pair(true, time);
  };
  return static_cast<std::size_t>(std::ranges::min_element(free_at, {}, misfit) - free_at.begin());
}

}  // namespace

std::vector<std::size_t> share_workspaces(std::span<const WorkspaceUse> steps, std::size_t most) {
  std::vector<std::size_t> way_to_go(steps.size(), 1);
  std::size_t longest = 0;
  for (std::size_t i = steps.size(); i-- > 0;) {
    longest = std::max(longest, way_to_go[i]);
    for (const std::size_t parent : steps[i].parents) {
      way_to_go[parent] = std::max(way_to_go[parent], way_to_go[i] + 1);
    }
  }

  std::vector<std::size_t> chosen(steps.size());
  std::vector<std::size_t> ends(steps.size());
  std::vector<std::size_t> free_at;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    std::size_t start = 0;
    for (const std::size_t parent : steps[i].parents) start = std::max(start, ends[parent]);
    if (steps[i].needs_one) {
      const std::size_t latest = std::max(start, longest - way_to_go[i]);
      chosen[i] = best_fit(free_at, start);
      if (free_at.empty() || (free_at[chosen[i]] > latest && free_at.size() < most)) {
        chosen[i] = free_at.size();
        free_at.push_back(0);
      }
      start = std::max(start, free_at[chosen[i]]);
      free_at[chosen[i]] = start + 1;
    }
    ends[i] = start + 1;
  }
  return chosen;
}

}  // namespace launcher::pytorch
