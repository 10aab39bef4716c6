// Products, as the operation `matmul` would take them.
#pragma once

#include <optional>

#include "launcher/operation.hpp"
#include "passes/rewrite.hpp"

namespace launcher::passes {

/// Dense elements of a buffer.
struct Place {
  BufferId root{};
  std::size_t offset_bytes = 0;
  TensorType type;
};

Place place_of(const graph::Structure& structure, const Strided& array,
               std::span<const BufferId> ids);
bool has_strides(const Strided& matrix, std::int64_t down, std::int64_t across);

struct MatmulCall {
  /// They are dense only if `pitch`, from one to the next in elements, is their length.
  Place rows;
  std::int64_t pitch = 0;
  Place weights;
  bool is_transposed = false;
  std::optional<Place> bias;
  Place result;
};

/// Nothing unless `matmul` could do the task's work.
std::optional<MatmulCall> as_matmul(const graph::Structure& structure, const graph::Task& task,
                                    const means::Product& product);

/// Adds built-in operations to a pass's result.
class Builtins {
 public:
  explicit Builtins(Rewrite& rewrite) : rewrite_(rewrite) {}

  /// `tasks` are as for Rewrite::replace().
  void add(std::span<const std::uint32_t> tasks, std::string_view name,
           const std::vector<Place>& inputs, const Place& output, Value::Object fields);
  /// Its rows must be dense.
  void add(std::span<const std::uint32_t> tasks, const MatmulCall& call);

 private:
  Rewrite& rewrite_;
  Registry registry_;
  /// Equal calls are prepared once.
  std::unordered_multimap<std::size_t, std::pair<graph::Call, std::uint32_t>> calls_;
};

}  // namespace launcher::passes
