#include "plan/plan.hpp"

#include <algorithm>

namespace launcher::plan {
namespace {

void lay_out_streams(const Placement& placement, Plan& plan) {
  std::vector<std::vector<std::uint32_t>> streams(placement.stream_count);
  plan.stream_of = placement.stream_of;
  plan.position_of.resize(placement.order.size());
  for (const std::uint32_t item : placement.order) {
    auto& stream = streams[plan.stream_of[item]];
    plan.position_of[item] = static_cast<std::uint32_t>(stream.size());
    stream.push_back(item);
  }
  for (const auto& stream : streams) plan.streams.add_row(stream);
}

// A vector clock: for each stream, how many of its items are known to have finished.
class Clocks {
 public:
  Clocks(std::size_t streams, std::size_t items)
      : width_(streams), current_(streams * streams), saved_at_(items) {}

  std::span<std::uint32_t> of_stream(std::uint32_t stream) {
    return {current_.data() + (stream * width_), width_};
  }
  void save(std::uint32_t item, std::span<const std::uint32_t> clock) {
    saved_at_[item] = saved_.size();
    saved_.insert(saved_.end(), clock.begin(), clock.end());
  }
  void merge(std::span<std::uint32_t> clock, std::uint32_t item) const {
    for (std::size_t i = 0; i < width_; ++i) {
      clock[i] = std::max(clock[i], saved_[saved_at_[item] + i]);
    }
  }

 private:
  std::size_t width_;
  std::vector<std::uint32_t> current_;
  std::vector<std::uint32_t> saved_;
  std::vector<std::size_t> saved_at_;
};

void find_waits(const Dag& dag, const Placement& placement, Plan& plan) {
  std::vector<std::uint32_t> rank(dag.size());
  std::vector<bool> crosses(dag.size());
  for (std::uint32_t i = 0; i < dag.size(); ++i) {
    rank[placement.order[i]] = i;
    for (const std::uint32_t parent : dag.edges()[i]) {
      if (plan.stream_of[parent] != plan.stream_of[i]) crosses[parent] = true;
    }
  }

  Clocks clocks(placement.stream_count, dag.size());
  Adjacency waits_by_rank;
  std::vector<std::uint32_t> parents;
  plan.awaited.resize(dag.size());
  for (const std::uint32_t item : placement.order) {
    const auto clock = clocks.of_stream(plan.stream_of[item]);
    parents.assign(dag.edges()[item].begin(), dag.edges()[item].end());
    // Latest first, since only a later parent can imply an earlier one.
    std::ranges::sort(parents, [&](std::uint32_t a, std::uint32_t b) { return rank[a] > rank[b]; });
    for (const std::uint32_t parent : parents) {
      if (clock[plan.stream_of[parent]] > plan.position_of[parent]) continue;
      waits_by_rank.push(parent);
      plan.awaited[parent] = true;
      clocks.merge(clock, parent);
    }
    waits_by_rank.end_row();
    clock[plan.stream_of[item]] = plan.position_of[item] + 1;
    if (crosses[item]) clocks.save(item, clock);
  }
  for (const std::uint32_t position : rank) plan.waits.add_row(waits_by_rank[position]);
}

void cut_chains(const Placement& placement, Plan& plan) {
  plan.chain_of.resize(placement.order.size());
  for (const std::uint32_t item : placement.order) {
    const std::uint32_t stream = plan.stream_of[item];
    const std::uint32_t position = plan.position_of[item];
    const std::uint32_t previous = position == 0 ? kNone : plan.streams[stream][position - 1];
    if (previous != kNone && !plan.awaited[previous] && plan.waits[item].empty()) {
      plan.chain_of[item] = plan.chain_of[previous];
      ++plan.chains[plan.chain_of[item]].end;
      continue;
    }
    plan.chain_of[item] = static_cast<std::uint32_t>(plan.chains.size());
    plan.chains.push_back({stream, position, position + 1});
    if (previous != kNone) plan.chain_edges.push(plan.chain_of[previous]);
    for (const std::uint32_t parent : plan.waits[item])
      plan.chain_edges.push(plan.chain_of[parent]);
    plan.chain_edges.end_row();
  }
  if (plan.chains.empty()) {
    plan.chains.emplace_back();
    plan.chain_edges.end_row();
  }
}

}  // namespace

Plan make_plan(const Dag& dag, const Placement& placement) {
  Plan plan;
  lay_out_streams(placement, plan);
  find_waits(dag, placement, plan);
  cut_chains(placement, plan);
  return plan;
}

}  // namespace launcher::plan
