#include "torch/intercept/pattern.hpp"

#include <algorithm>
#include <numeric>

#include "torch/operators/survey.hpp"

namespace launcher::pytorch {

Pattern::Pattern(const Traits& traits, std::span<const c10::IValue> arguments, const Key& settings)
    : key_(settings) {
  key_.mix(&traits);
  std::int64_t rank = 0;
  for_each_tensor(arguments, [&](const at::Tensor& tensor, Position /*position*/) {
    mix_tensor(tensor);
    rank = std::max(rank, tensor.dim());
  });
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (traits.formals[i].holds_sizes && arguments[i].isList()) {
      for (const c10::IValue& size : arguments[i].toListRef()) mix_size(size.toInt());
      key_.mix(arguments[i].toListRef().size());
    } else {
      mix_constant(key_, traits.formals[i], arguments[i]);
    }
  }
  if (traits.name != "cat") return;
  const std::int64_t axis = arguments[1].toInt();
  joined_ = axis < 0 ? axis + rank : axis;
  std::int64_t total = 0;
  for_each_tensor(arguments, [&](const at::Tensor& tensor, Position /*position*/) {
    if (*joined_ >= 0 && *joined_ < tensor.dim()) total += tensor.size(*joined_);
  });
  sizes_.push_back(total);
}

void Pattern::mix_size(std::int64_t size) {
  const auto* const found = std::ranges::find(sizes_, size);
  key_.mix(size < 0 ? size : std::int64_t{found - sizes_.begin()});
  if (found == sizes_.end()) sizes_.push_back(size);
}

// A result's order in memory follows from how its arguments' strides compare.
void Pattern::mix_tensor(const at::Tensor& tensor) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  for (const std::int64_t fact :
       {impl.dim(), std::int64_t{static_cast<int>(tensor.scalar_type())},
        std::int64_t{impl.device().index()}, std::int64_t{impl.is_wrapped_number() ? 1 : 0},
        std::int64_t{impl.is_non_overlapping_and_dense() ? 1 : 0},
        std::int64_t{(impl.is_conj() ? 2 : 0) + (impl.is_neg() ? 1 : 0)},
        std::int64_t{static_cast<int>(tensor.suggest_memory_format())}}) {
    key_.mix(fact);
  }
  for (const std::int64_t size : impl.sizes()) mix_size(size);
  for (const std::int64_t stride : impl.strides()) {
    const auto is_less = [&](std::int64_t other) { return other < stride; };
    key_.mix(stride == 0 ? -1 : std::int64_t{std::ranges::count_if(impl.strides(), is_less)});
  }
}

std::optional<Rule> Pattern::generalize(const Outcome& outcome) const {
  if (!outcome.can_wait) return std::nullopt;
  Rule rule{outcome};
  for (Answer& answer : rule.outcome.answers) {
    const Layout seen = answer.layout;
    for (std::size_t i = 0; i < seen.sizes.size(); ++i) {
      const auto* const found = std::cmp_equal(i, joined_.value_or(-1))
                                    ? sizes_.end() - 1
                                    : std::ranges::find(sizes_, seen.sizes[i]);
      if (found == sizes_.end()) return std::nullopt;
      answer.layout.sizes[i] = found - sizes_.begin();
    }
    c10::DimVector& order = answer.layout.strides;
    std::iota(order.rbegin(), order.rend(), 0);
    std::ranges::stable_sort(
        order, {}, [&](std::int64_t i) { return std::pair(seen.strides[i], seen.sizes[i] > 1); });
  }
  const Outcome again = apply(rule);
  const bool is_faithful =
      std::ranges::equal(again.answers, outcome.answers, [](const Answer& a, const Answer& b) {
        return a.layout == b.layout && a.size_bytes == b.size_bytes;
      });
  return is_faithful ? std::optional(std::move(rule)) : std::nullopt;
}

Outcome Pattern::apply(const Rule& rule) const {
  Outcome outcome = rule.outcome;
  for (Answer& answer : outcome.answers) {
    if (answer.allocator == nullptr) continue;
    Layout& layout = answer.layout;
    double elements = 1;  // It cannot overflow.
    for (std::int64_t& size : layout.sizes) {
      size = sizes_[size];
      elements *= static_cast<double>(std::max<std::int64_t>(size, 1));
    }
    if (elements > 1e12) return {.can_wait = false};
    std::int64_t stride = 1;
    for (const std::int64_t i : c10::DimVector(layout.strides)) {
      layout.strides[i] = stride;
      stride *= std::max<std::int64_t>(layout.sizes[i], 1);
    }
    answer.size_bytes = static_cast<std::size_t>(layout.count() * layout.element_bytes());
  }
  outcome.weigh();
  return outcome;
}

}  // namespace launcher::pytorch
