// What has to be known about ATen's operators beyond their schemas.
#pragma once

#include <ATen/core/dispatch/Dispatcher.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "torch/operators/layout.hpp"

namespace launcher::pytorch {

enum class Kind : std::uint8_t {
  kTransparent,  ///< A view, or made of other operators. It touches no memory itself.
  kConstant,     ///< Hands on a tensor that was made from Python's numbers.
  kAllocation,   ///< Gives memory with no contents.
  kKernel,       ///< Computes its results from its arguments, and does nothing else.
  kResize,       ///< May give a tensor other memory.
  kBarrier,      ///< The host takes part: it reads or checks values, or sizes a result by them.
};

/// What a composite operator does before it calls others.
enum class Entry : std::uint8_t {
  kNothing,
  kTakesAddresses,  ///< It looks at where tensors are, or at streams and generators.
  kReadsValues,
  kRunsCpuKernel,  ///< For tensors on the CPU, it may call a kernel with no operator around that.
};

struct Formal {
  bool is_written = false;
  /// Any number of the same kind and rough size gives results of the same layout.
  bool is_free_number = false;
  bool holds_sizes = false;
  /// It has no bearing on the results' layouts.
  bool is_idle = false;
};

struct Traits {
  explicit Traits(const c10::OperatorHandle& op);

  /// Whether the call writes the argument at `position`.
  [[nodiscard]] bool writes(std::span<const c10::IValue> arguments, Position position) const;
  /// `kind`, or kBarrier if these arguments make it one.
  [[nodiscard]] Kind kind_for(std::span<const c10::IValue> arguments) const;
  [[nodiscard]] std::string full_name() const { return handle.operator_name().name; }

  c10::OperatorHandle handle;
  /// Such as "add_" and "Tensor". Outside ATen the name has its namespace.
  std::string name;
  std::string overload;
  std::vector<Formal> formals;
  std::size_t return_count = 0;
  Kind kind = Kind::kKernel;
  Entry entry = Entry::kNothing;
  bool is_random = false;
  /// It is one call of cuBLAS on a GPU.
  bool is_product = false;
  /// It may return numbers and small host tensors, which only its own backward pass looks at.
  bool is_attention = false;
  /// Of its tensor it uses the layout alone.
  bool only_reads_shape = false;
  /// Each size of a result is a size of an argument, and only which sizes are equal matters.
  bool is_size_blind = false;
  /// On the CPU it may raise an error for some values, even without integers among them.
  bool checks_values = false;
  /// No integer makes it raise one: it takes none as an index or a divisor.
  bool takes_any_integer = false;
  /// It keeps plans or stages data of its own, so a CUDA graph cannot stand for it.
  bool resists_capture = false;
  /// Set if it writes running statistics only when the argument at this position is true.
  std::optional<std::size_t> training_flag;
  /// Set if the argument at this position is a list of indices, which may be masks.
  std::optional<std::size_t> indices;
  /// It is an extension's. Such steps keep their order, since they may share more than tensors.
  bool is_foreign = false;

 private:
  void describe_aten();
};

inline bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::find(names, name) != names.end();
}

/// Null for an operator outside ATen that is not one of ours.
const Traits* traits_of(const c10::OperatorHandle& op);
const Traits& traits_of(const char* full_name, const char* overload);
const std::vector<Traits>& all_traits();

}  // namespace launcher::pytorch
