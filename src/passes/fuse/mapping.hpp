#pragma once

// Tasks as maps from the points of a shape to elements in memory.

#include <array>
#include <optional>

#include "graph/structure.hpp"
#include "passes/fuse/formula.hpp"

namespace launcher::passes::fuse {

using Strides = std::array<std::int64_t, kMaxDimensions>;

/// The element at each point of some shape: `offset`, plus each coordinate times its stride.
struct Access {
  BufferId root{};
  DType dtype{};
  /// In elements, from the start of the root.
  std::int64_t offset = 0;
  Strides strides{};

  bool operator==(const Access&) const = default;
};

/// A range of bytes.
struct Extent {
  BufferId root{};
  std::size_t begin = 0;
  std::size_t end = 0;

  [[nodiscard]] bool overlaps(const Extent& other) const {
    return root == other.root && begin < other.end && other.begin < end;
  }
  [[nodiscard]] bool contains(const Extent& other) const {
    return root == other.root && begin <= other.begin && other.end <= end;
  }
};
Extent extent_of(const Access& access, const Shape& shape);
Extent extent_of(const graph::Buffer& buffer);
/// All that is reached by `length` steps from each element of `first`.
Extent extent_along(const Access& first, const Shape& shape, std::int64_t length,
                    std::int64_t step);

/// Some accesses over one shape.
struct Walk {
  Shape shape;
  std::vector<Access> accesses;

  /// Drops dimensions of extent 1, and orders the rest by the first access's strides, descending.
  void sort();
  /// Keeps the listed dimensions, in that order.
  void select(const std::vector<std::size_t>& dimensions);
  /// Makes one dimension of any two neighbours that every access walks as one.
  void coalesce();
};

/// A task that can be fused.
class Mapping {
 public:
  Mapping(const graph::Structure& structure, const graph::Task& task,
          std::shared_ptr<const Formula> formula);

  [[nodiscard]] const Formula& formula() const { return *formula_; }
  [[nodiscard]] std::int64_t points() const { return points_; }
  /// The output's sorted shape, with the output as its one access.
  [[nodiscard]] const Walk& output() const { return output_; }
  /// For a scatter, all that it may write.
  [[nodiscard]] const Extent& written() const { return written_; }
  /// For one with rows: the shape of all that it reads, with one access that has strides along a
  /// row and none between rows.
  [[nodiscard]] const Walk& frame() const { return frame_; }
  /// Whether it writes every byte that `other` does.
  [[nodiscard]] bool overwrites(const Mapping& other) const;

  /// What each of the formula's reads must take to give the elements `wanted` of the output, over
  /// `shape`. Nothing if those are not all in the output, or if no strides describe the answer.
  [[nodiscard]] std::optional<std::vector<Access>> inputs_for(const Access& wanted,
                                                              const Shape& shape) const;

 private:
  std::shared_ptr<const Formula> formula_;
  std::int64_t points_;
  Walk output_;
  Walk coalesced_;  // The output, then the reads.
  Walk frame_;
  Extent written_;
};

/// By task; null for one that must run by itself, or that has a core which is not `wanted`.
std::vector<std::unique_ptr<const Mapping>> find_mappings(const graph::Structure& structure,
                                                          bool (*wanted)(const Formula&));

}  // namespace launcher::passes::fuse
