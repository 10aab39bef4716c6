#include "format/order.hpp"

#include <algorithm>
#include <functional>
#include <queue>

namespace launcher::format {
namespace {

// Every task that still waits does so on another that waits, so following them comes round.
std::vector<std::uint32_t> find_cycle(const Prerequisites& after,
                                      const std::vector<std::size_t>& waiting) {
  const auto stuck = [&](std::uint32_t task) { return waiting[task] != 0; };
  std::uint32_t task = 0;
  while (!stuck(task)) ++task;
  std::vector<std::uint32_t> path;
  std::vector<bool> seen(after.size());
  while (!seen[task]) {
    seen[task] = true;
    path.push_back(task);
    task = *std::ranges::find_if(after[task], stuck);
  }
  path.erase(path.begin(), std::ranges::find(path, task));
  return path;
}

}  // namespace

Order run_order(const Prerequisites& after) {
  std::vector<std::vector<std::uint32_t>> followers(after.size());
  std::vector<std::size_t> waiting(after.size());
  std::priority_queue<std::uint32_t, std::vector<std::uint32_t>, std::greater<>> ready;
  for (std::uint32_t task = 0; task < after.size(); ++task) {
    for (const std::uint32_t earlier : after[task]) followers[earlier].push_back(task);
    waiting[task] = after[task].size();
    if (waiting[task] == 0) ready.push(task);
  }

  Order order;
  order.tasks.reserve(after.size());
  while (!ready.empty()) {
    order.tasks.push_back(ready.top());
    ready.pop();
    for (const std::uint32_t follower : followers[order.tasks.back()]) {
      if (--waiting[follower] == 0) ready.push(follower);
    }
  }
  if (order.tasks.size() < after.size()) order.cycle = find_cycle(after, waiting);
  return order;
}

}  // namespace launcher::format
