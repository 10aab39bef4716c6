#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace launcher::graph {

/// A list of indices for each of a run of items, in two flat arrays.
class Adjacency {
 public:
  /// Adds to the row being built.
  void push(std::uint32_t value) { values_.push_back(value); }
  void end_row() { starts_.push_back(static_cast<std::uint32_t>(values_.size())); }
  void add_row(std::span<const std::uint32_t> values) {
    values_.insert(values_.end(), values.begin(), values.end());
    end_row();
  }

  [[nodiscard]] std::size_t rows() const noexcept { return starts_.size() - 1; }
  [[nodiscard]] std::size_t entries() const noexcept { return values_.size(); }
  [[nodiscard]] std::span<const std::uint32_t> operator[](std::size_t row) const noexcept {
    return {values_.data() + starts_[row], values_.data() + starts_[row + 1]};
  }

  /// Row g of the result lists, in order, the i for which groups[i] is g.
  static Adjacency members(std::span<const std::uint32_t> groups, std::size_t group_count);
  /// Row v of the result lists, in order, the rows that hold v.
  [[nodiscard]] Adjacency reversed(std::size_t value_count) const;

  bool operator==(const Adjacency&) const = default;

 private:
  std::vector<std::uint32_t> starts_{0};
  std::vector<std::uint32_t> values_;
};

}  // namespace launcher::graph
