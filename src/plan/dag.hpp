#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/adjacency.hpp"
#include "graph/structure.hpp"

namespace launcher::plan {

using graph::Adjacency;
using graph::kNone;

/// The order among items numbered so that every edge points to an earlier one.
///
/// Exact reachability takes quadratic space. Here items are covered by paths, and each item keeps
/// its latest ancestor on a bounded number of them, so a "no" from precedes() may be wrong but a
/// "yes" never is.
class Dag {
 public:
  Dag() = default;
  explicit Dag(const Adjacency& edges);

  [[nodiscard]] std::uint32_t size() const noexcept {
    return static_cast<std::uint32_t>(path_.size());
  }
  /// The edges, without those that others are known to imply.
  [[nodiscard]] const Adjacency& edges() const noexcept { return edges_; }
  /// Whether `earlier` is known to finish before `later` starts.
  [[nodiscard]] bool precedes(std::uint32_t earlier, std::uint32_t later) const noexcept {
    return covers(latest_ancestors(later), earlier);
  }

  [[nodiscard]] std::uint32_t path_count() const noexcept { return path_count_; }
  [[nodiscard]] std::uint32_t path_of(std::uint32_t item) const noexcept { return path_[item]; }
  /// One ancestor for each of some paths, plus one; 0 stands for none.
  [[nodiscard]] std::span<const std::uint32_t> latest_ancestors(std::uint32_t item) const noexcept {
    return {clocks_.data() + (std::size_t{item} * width_), width_};
  }

 private:
  static constexpr std::uint32_t kMaxWidth = 32;

  void cover_with_paths(const Adjacency& edges);
  [[nodiscard]] bool covers(std::span<const std::uint32_t> clock,
                            std::uint32_t item) const noexcept;

  Adjacency edges_;
  std::vector<std::uint32_t> path_;
  std::vector<std::uint8_t> column_;  // By path: its place in each clock.
  std::uint32_t path_count_ = 0;
  std::uint32_t width_ = 1;
  std::vector<std::uint32_t> clocks_;
};

/// What the planner knows of an item, apart from its edges.
struct Weight {
  float cost_us = 1;
  /// It keeps a stream's later work from being launched, so it gets a stream apart from kernels.
  bool blocks = false;
};

/// Weights from the tasks' own guesses.
std::vector<Weight> guess_weights(const graph::Structure& structure);

}  // namespace launcher::plan
