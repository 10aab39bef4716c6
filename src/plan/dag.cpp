#include "plan/dag.hpp"

#include <algorithm>
#include <array>

namespace launcher::plan {

Dag::Dag(const Adjacency& edges) : path_(edges.rows()) {
  cover_with_paths(edges);
  width_ = std::clamp(path_count_, 1U, kMaxWidth);
  clocks_.resize(std::size_t{size()} * width_);
  for (std::uint32_t item = 0; item < size(); ++item) {
    const std::span clock(clocks_.data() + (std::size_t{item} * width_), width_);
    for (const std::uint32_t parent : edges[item]) {
      const auto inherited = latest_ancestors(parent);
      for (std::uint32_t i = 0; i < width_; ++i) clock[i] = std::max(clock[i], inherited[i]);
    }
    for (const std::uint32_t parent : edges[item]) {
      if (!covers(clock, parent)) edges_.push(parent);
    }
    edges_.end_row();
    for (const std::uint32_t parent : edges_[item]) {
      std::uint32_t& latest = clock[column_[path_[parent]]];
      latest = std::max(latest, parent + 1);
    }
  }
}

void Dag::cover_with_paths(const Adjacency& edges) {
  std::vector<std::uint32_t> tails;
  std::array<std::uint32_t, kMaxWidth> used_at{};
  for (std::uint32_t item = 0; item < size(); ++item) {
    auto path = static_cast<std::uint32_t>(tails.size());
    for (const std::uint32_t parent : edges[item]) {
      if (tails[path_[parent]] == parent) path = std::min(path, path_[parent]);
    }
    if (path == tails.size()) {
      tails.emplace_back();
      // The column left alone the longest is the least likely to be missed.
      column_.push_back(
          static_cast<std::uint8_t>(std::ranges::min_element(used_at) - used_at.begin()));
    }
    used_at[column_[path]] = item + 1;
    tails[path] = item;
    path_[item] = path;
  }
  path_count_ = static_cast<std::uint32_t>(tails.size());
}

bool Dag::covers(std::span<const std::uint32_t> clock, std::uint32_t item) const noexcept {
  const std::uint32_t latest = clock[column_[path_[item]]];
  return latest > item && path_[latest - 1] == path_[item];
}

std::vector<Weight> guess_weights(const graph::Structure& structure) {
  constexpr float kSmallKernelUs = 2;
  constexpr float kTransferBytesPerUs = 25e3F;
  std::vector<Weight> weights;
  weights.reserve(structure.tasks.size());
  for (const graph::Task& task : structure.tasks) {
    float cost_us = task.traits.cost_us;
    if (task.kind == graph::TaskKind::kTransfer) {
      cost_us =
          static_cast<float>(structure.buffer(task.reads[0]).size_bytes) / kTransferBytesPerUs;
    }
    weights.push_back({cost_us > kSmallKernelUs ? cost_us : kSmallKernelUs,
                       task.kind != graph::TaskKind::kDevice || task.control != kNone});
  }
  return weights;
}

}  // namespace launcher::plan
