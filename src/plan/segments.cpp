#include "plan/segments.hpp"

#include <algorithm>
#include <bitset>
#include <numeric>
#include <unordered_map>

#include "plan/plan.hpp"

namespace launcher::plan {
namespace {

using LooseSet = std::bitset<kMaxLooseItems>;

// For each item, the loose items that are it or come before it, and those that are it or come
// after. Items with equal sets get equal numbers, and no edge leads to a smaller number.
std::vector<std::uint32_t> classify(const Dag& dag, const std::vector<bool>& loose) {
  std::vector<std::uint32_t> classes(dag.size());
  if (std::ranges::find(loose, true) == loose.end()) return classes;

  std::vector<LooseSet> before(dag.size());
  std::vector<LooseSet> after(dag.size());
  std::size_t next_bit = 0;
  for (std::uint32_t item = 0; item < dag.size(); ++item) {
    if (loose[item]) after[item] = before[item].set(next_bit++);
    for (const std::uint32_t parent : dag.edges()[item]) before[item] |= before[parent];
  }
  for (std::uint32_t item = dag.size(); item-- > 0;) {
    for (const std::uint32_t parent : dag.edges()[item]) after[parent] |= after[item];
  }

  // Along an edge `before` only grows and `after` only shrinks, so this orders the classes.
  std::vector<std::ptrdiff_t> depth(dag.size());
  std::vector<std::uint32_t> items(dag.size());
  for (std::uint32_t item = 0; item < dag.size(); ++item) {
    items[item] = item;
    depth[item] = static_cast<std::ptrdiff_t>(before[item].count()) -
                  static_cast<std::ptrdiff_t>(after[item].count());
  }
  std::ranges::stable_sort(items, {}, [&](std::uint32_t item) { return depth[item]; });
  std::unordered_map<LooseSet, std::unordered_map<LooseSet, std::uint32_t>> numbers;
  std::uint32_t count = 0;
  for (const std::uint32_t item : items) {
    const auto [entry, is_new] = numbers[before[item]].try_emplace(after[item], count);
    count += is_new ? 1 : 0;
    classes[item] = entry->second;
  }
  return classes;
}

std::vector<double> earliest_starts(const Dag& dag, std::span<const Weight> weights) {
  std::vector<double> starts(dag.size());
  for (std::uint32_t item = 0; item < dag.size(); ++item) {
    for (const std::uint32_t parent : dag.edges()[item]) {
      starts[item] = std::max(starts[item], starts[parent] + weights[parent].cost_us);
    }
  }
  return starts;
}

Dag join_edges(const Dag& dag, const Adjacency& members, std::span<const std::uint32_t> step_of) {
  Adjacency edges;
  std::vector<std::uint32_t> last_dependent(members.rows(), kNone);
  for (std::uint32_t step = 0; step < members.rows(); ++step) {
    last_dependent[step] = step;
    for (const std::uint32_t item : members[step]) {
      for (const std::uint32_t parent : dag.edges()[item]) {
        if (std::exchange(last_dependent[step_of[parent]], step) != step)
          edges.push(step_of[parent]);
      }
    }
    edges.end_row();
  }
  return Dag(edges);
}

}  // namespace

Condensed condense(const Dag& dag, std::span<const Weight> weights,
                   const std::vector<bool>& loose) {
  const std::vector<std::uint32_t> classes = classify(dag, loose);
  // A long class is cut across its branches, so that each piece keeps their width.
  const std::vector<double> starts = earliest_starts(dag, weights);
  std::vector<std::uint32_t> items(dag.size());
  std::iota(items.begin(), items.end(), 0U);
  std::ranges::stable_sort(
      items, {}, [&](std::uint32_t item) { return std::pair(classes[item], starts[item]); });

  Condensed result;
  std::vector<std::uint32_t> step_of(dag.size());
  std::size_t step_size = 0;
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Weight& weight = weights[items[i]];
    if (i == 0 || classes[items[i]] != classes[items[i - 1]] || step_size == kMaxSegmentItems ||
        result.weights.back().cost_us + weight.cost_us > graph::kMaxRecordedUs) {
      result.weights.push_back({0, loose[items[i]] && weight.blocks});
      step_size = 0;
    }
    ++step_size;
    result.weights.back().cost_us += weight.cost_us;
    step_of[items[i]] = static_cast<std::uint32_t>(result.weights.size() - 1);
  }
  result.members = Adjacency::members(step_of, result.weights.size());
  result.dag = join_edges(dag, result.members, step_of);
  return result;
}

Segment make_segment(const Dag& dag, std::span<const Weight> weights,
                     std::span<const std::uint32_t> members, PlacementRule rule) {
  Segment segment{{members.begin(), members.end()}, {}};
  std::vector<Weight> member_weights;
  for (const std::uint32_t item : members) {
    member_weights.push_back(weights[item]);
    for (const std::uint32_t parent : dag.edges()[item]) {
      const auto found = std::ranges::lower_bound(members, parent);
      if (*found == parent) segment.edges.push(static_cast<std::uint32_t>(found - members.begin()));
    }
    segment.edges.end_row();
  }
  if (rule == nullptr) return segment;

  const Dag inner(segment.edges);
  const Placement placement = rule(inner, member_weights);
  const Plan plan = make_plan(inner, placement);
  std::vector<std::uint32_t> rank(members.size());
  segment.edges = {};
  for (std::uint32_t i = 0; i < rank.size(); ++i) {
    const std::uint32_t item = placement.order[i];
    rank[item] = i;
    segment.items[i] = members[item];
    if (const std::uint32_t position = plan.position_of[item]; position != 0) {
      segment.edges.push(rank[plan.streams[plan.stream_of[item]][position - 1]]);
    }
    for (const std::uint32_t parent : plan.waits[item]) segment.edges.push(rank[parent]);
    segment.edges.end_row();
  }
  return segment;
}

}  // namespace launcher::plan
