#include "graph/adjacency.hpp"

#include <numeric>

namespace launcher::graph {

Adjacency Adjacency::members(std::span<const std::uint32_t> groups, std::size_t group_count) {
  Adjacency result;
  result.starts_.assign(group_count + 1, 0);
  for (const std::uint32_t group : groups) ++result.starts_[group + 1];
  std::partial_sum(result.starts_.begin(), result.starts_.end(), result.starts_.begin());
  result.values_.resize(groups.size());
  std::vector<std::uint32_t> next(result.starts_);
  for (std::uint32_t i = 0; i < groups.size(); ++i) result.values_[next[groups[i]]++] = i;
  return result;
}

Adjacency Adjacency::reversed(std::size_t value_count) const {
  Adjacency result = members(values_, value_count);
  std::vector<std::uint32_t> row_of(values_.size());
  for (std::uint32_t row = 0; row < rows(); ++row) {
    for (std::uint32_t i = starts_[row]; i < starts_[row + 1]; ++i) row_of[i] = row;
  }
  for (std::uint32_t& entry : result.values_) entry = row_of[entry];
  return result;
}

}  // namespace launcher::graph
