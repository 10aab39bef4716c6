#include <algorithm>

#include "torch/lower/alternatives.hpp"

namespace launcher::pytorch {
namespace {

// Within these a generated kernel takes whole rows.
constexpr std::int64_t kLongestRow = 4096;
constexpr std::int64_t kMostInRows = std::int64_t{1} << 22U;

bool is_dense_float(const View& view) {
  return view.layout.dtype == at::kFloat && view.layout.is_row_major() && view.layout.count() != 0;
}

// Writes steps on matrices of the operator's rows. A column has one value for each.
class Speller {
 public:
  Speller(const Step& step, Regions& regions, std::int64_t length)
      : step_(step),
        regions_(regions),
        rows_(step.views[0].view.layout.count() / length),
        length_(length) {}

  [[nodiscard]] View matrix(std::int32_t argument) const {
    return shaped(*step_.view_at(argument), rows_, length_);
  }
  [[nodiscard]] View column(std::int32_t argument) const {
    return shaped(*step_.view_at(argument), rows_, 1);
  }
  [[nodiscard]] bool is_given(std::int32_t argument) const {
    return step_.view_at(argument) != nullptr;
  }

  View apply(const char* op, const View& x) { return add(op, "", {x}, {}); }
  View mul(const View& a, const View& b) { return add("aten::mul", "Tensor", {a, b}, {}); }
  View sub(const View& a, const View& b) { return add("aten::sub", "Tensor", {a, b}, {1}); }
  View plus(const View& a, const View& b) { return add("aten::add", "Tensor", {a, b}, {1}); }
  View plus(const View& x, double number) { return add("aten::add", "Scalar", {x}, {number, 1}); }
  View sum(const View& x) { return combine("aten::sum", "dim_IntList", x); }
  View mean(const View& x) { return combine("aten::mean", "dim", x); }
  // These two take an optional argument that has one value for each place in a row.
  View scaled(const View& x, std::int32_t argument) {
    return is_given(argument) ? mul(x, row(argument)) : x;
  }
  View shifted(const View& x, std::int32_t argument) {
    return is_given(argument) ? plus(x, row(argument)) : x;
  }

  /// Has the last step, which made `x`, write the operator's result at `position` instead.
  View give(std::size_t position, View x) {
    const auto product = std::ranges::find(step_.products, position, &Product::position);
    if (product == step_.products.end()) return x;
    x.slot = product->view.slot;
    steps_.back().products[0].view = x;
    steps_.back().writes = {x.slot};
    return x;
  }

  /// Empty if they cannot stand for the operator.
  Steps finish() && {
    for (Step& step : steps_) {
      list_slots(step);
      if (!try_out(step, regions_)) return {};
    }
    return std::move(steps_);
  }

 private:
  static View shaped(View view, std::int64_t rows, std::int64_t columns) {
    view.layout.sizes = {rows, columns};
    view.layout.strides = {columns, 1};
    return view;
  }

  [[nodiscard]] View row(std::int32_t argument) const {
    return shaped(*step_.view_at(argument), 1, length_);
  }

  View combine(const char* op, const char* overload, const View& x) {
    return add(op, overload, {x}, {std::vector<std::int64_t>{1}, true, c10::IValue()}, 1);
  }

  // The result has the first input's shape, unless it has fewer `columns`.
  View add(const char* op, const char* overload, const std::vector<View>& inputs, Stack others,
           std::int64_t columns = kLongestRow) {
    const View result =
        add_temporary(regions_, regions_[inputs[0].slot].device,
                      shaped({}, rows_, std::min(columns, inputs[0].layout.sizes[1])).layout);
    others.insert(others.begin(), inputs.size(), at::Tensor());
    Step& step = steps_.emplace_back(Step{.op = &traits_of(op, overload),
                                          .arguments = std::move(others),
                                          .products = {{0, result}},
                                          .writes = {result.slot}});
    for (const View& input : inputs)
      step.views.push_back({{static_cast<std::int32_t>(step.views.size())}, input});
    return result;
  }

  const Step& step_;
  Regions& regions_;
  std::int64_t rows_;
  std::int64_t length_;
  Steps steps_;
};

void spell_norm(Speller& f, bool is_centered, double eps) {
  View x = f.matrix(0);
  if (is_centered) {
    // Without the correction, a row of equal values would magnify the mean's rounding.
    const View rough = f.mean(x);
    x = f.sub(x, f.give(1, f.plus(rough, f.mean(f.sub(x, rough)))));
  }
  const View variance = f.plus(f.mean(f.mul(x, x)), eps);
  x = f.scaled(f.mul(x, f.give(is_centered ? 2 : 1, f.apply("aten::rsqrt", variance))), 2);
  f.give(0, f.shifted(x, 3));
}

void spell_norm_gradient(Speller& f, bool is_centered) {
  const std::int32_t inverse_deviation = is_centered ? 4 : 3;
  const View centered = is_centered ? f.sub(f.matrix(1), f.column(3)) : f.matrix(1);
  const View normed = f.mul(centered, f.column(inverse_deviation));
  const View given = f.scaled(f.matrix(0), inverse_deviation + 1);
  View own = f.sub(given, f.mul(normed, f.mean(f.mul(given, normed))));
  if (is_centered) own = f.sub(own, f.mean(given));
  f.give(0, f.mul(own, f.column(inverse_deviation)));
}

void spell_softmax_gradient(Speller& f, bool is_logarithmic) {
  const View given = f.matrix(0);
  const View result = f.matrix(1);
  if (is_logarithmic) {
    const View raised = f.apply("aten::exp", result);
    f.give(0, f.sub(given, f.mul(raised, f.sum(given))));
  } else {
    const View weighted = f.mul(given, result);
    f.give(0, f.sub(weighted, f.mul(result, f.sum(weighted))));
  }
}

enum class RowWork : std::uint8_t { kNone, kNorm, kNormGradient, kSoftmaxGradient };

// Without its statistics, a norm has a meaning of its own.
RowWork row_work_of(const Step& step) {
  const std::string& name = step.op->name;
  if (name == "native_layer_norm" || name == "_fused_rms_norm") {
    return step.products.size() > 1 && step.arguments.back().isDouble() ? RowWork::kNorm
                                                                        : RowWork::kNone;
  }
  if (name == "native_layer_norm_backward" || name == "_fused_rms_norm_backward") {
    const bool has_gradient = step.arguments.back().toBoolList()[0] && !step.products.empty() &&
                              step.products[0].position == 0;
    return has_gradient ? RowWork::kNormGradient : RowWork::kNone;
  }
  return name == "_softmax_backward_data" || name == "_log_softmax_backward_data"
             ? RowWork::kSoftmaxGradient
             : RowWork::kNone;
}

// 0 unless its tensors are dense float32 in suitable rows.
std::int64_t row_length_of(const Step& step, RowWork work) {
  if (work == RowWork::kNone || step.kind != StepKind::kDevice || step.may_fail ||
      !std::ranges::all_of(step.views, is_dense_float, &Operand::view) ||
      !std::ranges::all_of(step.products, is_dense_float, &Product::view)) {
    return 0;
  }
  const Layout& layout = step.views[0].view.layout;
  std::int64_t length = 0;
  if (work != RowWork::kSoftmaxGradient) {
    length = c10::multiply_integers(step.arguments[work == RowWork::kNorm ? 1 : 2].toIntVector());
  } else if (const std::int64_t dim = step.arguments[2].toInt();
             !layout.sizes.empty() && (dim == -1 || dim == std::ssize(layout.sizes) - 1)) {
    length = layout.sizes.back();
  }
  return length > 1 && length <= kLongestRow && layout.count() <= kMostInRows ? length : 0;
}

// The input's gradient, which later steps wait for, and then those of the parameters. PyTorch has a
// kernel for each. Empty if that cannot be done.
Steps split_gradients(const Step& whole, Regions& regions) {
  Steps halves(whole.products.size() == 1 ? 1 : 2, whole);
  for (std::size_t half = 0; half < halves.size(); ++half) {
    Step& step = halves[half];
    c10::List<bool> mask = whole.arguments.back().toBoolList().copy();
    for (std::size_t i = 0; i < mask.size(); ++i) mask[i] = mask[i] && (i == 0) == (half == 0);
    step.arguments.back() = mask;
    std::erase_if(step.products,
                  [&](const Product& product) { return (product.position == 0) != (half == 0); });
    step.writes.clear();
    for (Product& product : step.products) {
      product.position -= half;
      insert(step.writes, product.view.slot);
    }
    list_slots(step);
    if (!try_out(step, regions)) return {};
  }
  return halves;
}

}  // namespace

void spell_out_rows(Steps& steps, Regions& regions) {
  if (std::ranges::count(steps, RowWork::kNone, row_work_of) == std::ssize(steps)) return;
  Steps all;
  all.reserve(steps.size());
  for (const Step& step : steps) {
    const RowWork work = row_work_of(step);
    const std::int64_t length = row_length_of(step, work);
    Steps own = length != 0 && work == RowWork::kNormGradient ? split_gradients(step, regions)
                                                              : Steps(length != 0 ? 1 : 0, step);
    if (own.empty()) {
      all.push_back(step);
      continue;
    }
    Speller speller(own[0], regions, length);
    const bool is_centered = step.op->name.starts_with("native_layer");
    if (work == RowWork::kNorm) {
      spell_norm(speller, is_centered, step.arguments.back().toDouble());
    } else if (work == RowWork::kNormGradient) {
      spell_norm_gradient(speller, is_centered);
    } else {
      spell_softmax_gradient(speller, step.op->name.starts_with("_log"));
    }
    own[0].instead = std::move(speller).finish();
    own[0].alternative = Alternative::kSpelledOut;
    std::ranges::move(own, std::back_inserter(all));
  }
  steps = std::move(all);
}

}  // namespace launcher::pytorch
