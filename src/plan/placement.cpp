#include "plan/placement.hpp"

#include <algorithm>
#include <array>
#include <numeric>

namespace launcher::plan {
namespace {

// The streams for one kind of item: kernels, or what blocks.
struct Group {
  std::size_t limit;
  std::vector<std::uint32_t> streams;
  std::size_t turn = 0;
};

class Groups {
 public:
  Group& of(const Weight& weight) { return groups_[weight.blocks ? 1 : 0]; }
  std::uint32_t open(Group& group) { return group.streams.emplace_back(count_++); }
  [[nodiscard]] std::uint32_t count() const { return std::max(count_, 1U); }

 private:
  std::array<Group, 2> groups_{Group{kMaxKernelStreams, {}}, Group{kMaxBlockingStreams, {}}};
  std::uint32_t count_ = 0;
};

template <typename T>
using PerStream = std::array<T, kMaxKernelStreams + kMaxBlockingStreams>;

// For each item, its cost plus that of the longest path after it.
std::vector<double> way_to_go(const Dag& dag, std::span<const Weight> weights) {
  std::vector<double> remaining(dag.size());
  for (std::uint32_t item = dag.size(); item-- > 0;) {
    remaining[item] += weights[item].cost_us;
    for (const std::uint32_t parent : dag.edges()[item]) {
      remaining[parent] = std::max(remaining[parent], remaining[item]);
    }
  }
  return remaining;
}

}  // namespace

Placement one_stream(const Dag& dag, std::span<const Weight> /*weights*/) {
  Placement placement{std::vector<std::uint32_t>(dag.size()),
                      std::vector<std::uint32_t>(dag.size())};
  std::iota(placement.order.begin(), placement.order.end(), 0U);
  return placement;
}

Placement first_child(const Dag& dag, std::span<const Weight> weights) {
  Placement placement = one_stream(dag, weights);
  std::vector<std::uint32_t> last_child(dag.size());
  for (std::uint32_t item = 0; item < dag.size(); ++item) {
    for (const std::uint32_t parent : dag.edges()[item]) last_child[parent] = item;
  }

  Groups groups;
  PerStream<std::uint32_t> tail{};
  const auto choose = [&](std::uint32_t item) {
    std::uint32_t inherited = kNone;
    for (const std::uint32_t parent : dag.edges()[item]) {
      const std::uint32_t stream = placement.stream_of[parent];
      if (tail[stream] == parent && weights[parent].blocks == weights[item].blocks) {
        inherited = std::min(inherited, stream);
      }
    }
    if (inherited != kNone) return inherited;
    Group& group = groups.of(weights[item]);
    for (const std::uint32_t stream : group.streams) {
      if (last_child[tail[stream]] < item && dag.precedes(tail[stream], item)) return stream;
    }
    if (group.streams.size() < group.limit) return groups.open(group);
    return group.streams[group.turn++ % group.limit];
  };
  for (std::uint32_t item = 0; item < dag.size(); ++item) {
    placement.stream_of[item] = choose(item);
    tail[placement.stream_of[item]] = item;
  }
  placement.stream_count = groups.count();
  return placement;
}

Placement longest_path(const Dag& dag, std::span<const Weight> weights) {
  constexpr double kCrossingUs = 2;  // What an event between two streams adds.
  Placement placement = one_stream(dag, weights);
  const std::vector<double> remaining = way_to_go(dag, weights);
  std::ranges::stable_sort(placement.order, [&](std::uint32_t a, std::uint32_t b) {
    return remaining[a] > remaining[b];
  });

  Groups groups;
  PerStream<double> free_at{};
  std::vector<double> ends_at(dag.size());
  const auto ready_on = [&](std::uint32_t item, std::uint32_t stream) {
    double ready = stream == kNone ? 0 : free_at[stream];
    for (const std::uint32_t parent : dag.edges()[item]) {
      const double crossing = placement.stream_of[parent] == stream ? 0 : kCrossingUs;
      ready = std::max(ready, ends_at[parent] + crossing);
    }
    return ready;
  };
  for (const std::uint32_t item : placement.order) {
    Group& group = groups.of(weights[item]);
    std::uint32_t best = kNone;
    double start = 0;
    for (const std::uint32_t stream : group.streams) {
      const double ready = ready_on(item, stream);
      if (best == kNone || ready < start) std::tie(best, start) = std::pair(stream, ready);
    }
    const double afresh = ready_on(item, kNone);
    if (best == kNone || (afresh < start && group.streams.size() < group.limit)) {
      best = groups.open(group);
      start = afresh;
    }
    placement.stream_of[item] = best;
    free_at[best] = ends_at[item] = start + weights[item].cost_us;
  }
  placement.stream_count = groups.count();
  return placement;
}

}  // namespace launcher::plan
