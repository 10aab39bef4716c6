// Every meaning that can be fused, as a formula for each element of one output.
#pragma once

#include <array>
#include <memory>

#include "codegen/kernel.hpp"
#include "launcher/meaning.hpp"

namespace launcher::passes::fuse {

/// What a fused kernel is built around. It has at most one kind.
enum class Core : std::uint8_t {
  kNone,
  /// Its first two terms are the factors' first elements, and the next is their product. With a
  /// window, two come before that which are no arrays, but say how far that is down and across.
  kProduct,
  /// Its first term is a row's first element, and its second combines the row.
  kReduction,
  /// Its output has rows too. Its first term is no array, but numbers the elements row by row.
  kWithinRows,
};

/// What a formula without a core does beyond arithmetic.
enum class Motion : std::uint8_t {
  kNone,
  /// Its first term is a table's first entry, and its second the index of the entry that it gives.
  kGather,
  /// The same two terms say where its third goes. The table is among the task's writes, and the
  /// output is no array, but numbers the elements.
  kScatter,
  /// Its output's first dimension counts the parts of a concatenation. So does its first term,
  /// which is no array.
  kParts,
};

struct Formula {
  /// Beside Pointwise's operations, "row_add", "row_maximum" and "row_minimum" combine a row.
  std::vector<Pointwise::Definition> terms;
  Strided output;
  Core core = Core::kNone;
  Motion motion = Motion::kNone;
  /// The length of a sum, a row or a table, and the steps along it of the first two terms.
  std::int64_t length = 1;
  std::array<std::int64_t, 2> steps{};
  bool may_use_tf32 = false;
  bool is_convolution = false;
  /// Without its moves.
  std::optional<codegen::Kernel::Window> window;

  [[nodiscard]] bool is_array(std::size_t term) const noexcept {
    if (core == Core::kWithinRows || motion == Motion::kParts) return term != 0;
    return !window || (term != 2 && term != 3);
  }
  [[nodiscard]] bool has_rows() const noexcept {
    return core == Core::kReduction || core == Core::kWithinRows;
  }
};

/// Null if it cannot be fused.
std::shared_ptr<const Formula> formula_of(const Meaning& meaning);

}  // namespace launcher::passes::fuse
