// Carries an outcome over to shapes that have never been seen.
#pragma once

#include "torch/intercept/outcome.hpp"
#include "torch/operators/key.hpp"

namespace launcher::pytorch {

/// An outcome in which each size is the number of one of a pattern's symbols, and the strides list
/// the dimensions from the innermost outwards.
struct Rule {
  Outcome outcome;
};

/// A call of a size-blind operator, with each size above 1 replaced by a symbol. Equal sizes get
/// one symbol, so two calls of one pattern pass the same checks and have results of the same form.
class Pattern {
 public:
  Pattern(const Traits& traits, std::span<const c10::IValue> arguments, const Key& settings);

  [[nodiscard]] const Key& key() const noexcept { return key_; }
  /// Nothing if the results' layouts do not follow from the symbols.
  [[nodiscard]] std::optional<Rule> generalize(const Outcome& outcome) const;
  [[nodiscard]] Outcome apply(const Rule& rule) const;

 private:
  void mix_size(std::int64_t size);
  void mix_tensor(const at::Tensor& tensor);

  Key key_;
  /// By symbol. Those of 0 and 1 stand for themselves.
  c10::SmallVector<std::int64_t, 12> sizes_{0, 1};
  /// For `cat`: the dimension that it joins along, whose size is the last symbol.
  std::optional<std::int64_t> joined_;
};

}  // namespace launcher::pytorch
