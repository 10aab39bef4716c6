#include "passes/fuse/formula.hpp"

#include <algorithm>
#include <utility>

#include "graph/strides.hpp"

namespace launcher::passes::fuse {
namespace {

using Term = Pointwise::Term;
using Reduce = means::Reduction::Kind;

// Past these the libraries' kernels are faster.
constexpr double kMostMultiplications = 1 << 29;
constexpr std::size_t kMostRowElements = 1U << 22U;
constexpr std::size_t kMostIndexedElements = 1U << 20U;
// Each element of a concatenation reads all of its parts.
constexpr std::size_t kMostParts = 4;
constexpr std::size_t kMostPartElements = 1U << 17U;

// Generated sums are in float32, and count elements in 32 bits.
bool suits(const Strided& array) {
  std::int64_t reach = 0;
  for (std::size_t d = 0; d < array.strides.size(); ++d) {
    reach += array.strides[d] * (array.type.shape[d] - 1);
  }
  const DType dtype = array.type.dtype;
  return array.type.elements() != 0 && reach < INT32_MAX &&
         (dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBFloat16);
}

class Builder {
 public:
  Builder(const Strided& output, Core core, std::int64_t length)
      : formula_{.output = output, .core = core, .length = length} {}

  Formula* operator->() { return &formula_; }

  Term read(Strided array) {
    array.type.shape = formula_.output.type.shape;
    return add(std::move(array));
  }
  Term apply(std::string op, std::vector<Pointwise::Argument> arguments,
             DType dtype = DType::kFloat32) {
    return add(Pointwise::Applied{std::move(op), dtype, std::move(arguments)});
  }
  Term mean(Term term) { return apply("div", {apply("row_add", {term}), formula_.length}); }

  /// Starts a formula of Core::kWithinRows.
  void number_elements(const std::vector<std::size_t>& axes) {
    Strided numbers = formula_.output;
    numbers.offset = 0;
    std::int64_t in_row = 1;
    std::int64_t among_rows = formula_.length;
    for (std::size_t d = numbers.strides.size(); d-- > 0;) {
      std::int64_t& next = std::ranges::count(axes, d) != 0 ? in_row : among_rows;
      numbers.strides[d] = std::exchange(next, next * numbers.type.shape[d]);
    }
    add(std::move(numbers));
  }

  std::shared_ptr<const Formula> finish() { return std::make_shared<Formula>(std::move(formula_)); }

 private:
  Term add(Pointwise::Definition definition) {
    formula_.terms.push_back(std::move(definition));
    return static_cast<Term>(formula_.terms.size() - 1);
  }

  Formula formula_;
};

std::int64_t length_along(const Strided& array, const std::vector<std::size_t>& axes) {
  std::int64_t length = 1;
  for (const std::size_t axis : axes) length *= array.type.shape[axis];
  return length;
}

bool suits_rows(const Strided& input, const Strided& output, std::int64_t length) {
  return suits(input) && suits(output) && length > 1 && input.type.elements() <= kMostRowElements;
}

template <typename Other>
std::shared_ptr<const Formula> from(const Other& /*meaning*/) {
  return nullptr;
}

std::shared_ptr<const Formula> from(const Pointwise& pointwise) {
  return std::make_shared<Formula>(Formula{pointwise.terms(), pointwise.output()});
}

std::shared_ptr<const Formula> from(const means::View& view) {
  const auto& parts = view.parts;
  if (parts.size() == 1) return std::make_shared<Formula>(Formula{{parts[0].from}, parts[0].to});
  // The parts must be alike, and at equal steps.
  Strided all = parts[0].to;
  const std::int64_t step = parts[1].to.offset - all.offset;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Strided& to = parts[i].to;
    if (to.buffer != all.buffer || to.type != all.type || to.strides != all.strides ||
        to.offset != all.offset + (static_cast<std::int64_t>(i) * step)) {
      return nullptr;
    }
  }
  if (step <= 0 || parts.size() > kMostParts || all.type.elements() > kMostPartElements ||
      all.strides.size() == kMaxDimensions) {
    return nullptr;
  }
  all.type.shape.insert(all.type.shape.begin(), std::ssize(parts));
  all.strides.insert(all.strides.begin(), step);
  if (!graph::is_one_to_one(all.type.shape, all.strides)) return nullptr;

  Builder formula(all, Core::kNone, std::ssize(parts));
  formula->motion = Motion::kParts;
  Shape counting(all.strides.size());
  counting[0] = 1;
  const Term part = formula.read({0, {{}, DType::kInt64}, 0, std::move(counting)});
  Term value{};
  for (std::size_t i = 0; i < parts.size(); ++i) {
    Strided from = parts[i].from;
    from.strides.insert(from.strides.begin(), 0);
    const Term own = formula.read(std::move(from));
    value = i == 0 ? own
                   : formula.apply("where",
                                   {formula.apply("equal", {part, i}, DType::kInt64), own, value},
                                   all.type.dtype);
  }
  return formula.finish();
}

// `entries` has the shape of those that the indices name.
std::optional<Builder> indexing(Motion motion, const Strided& entries, Strided table,
                                std::size_t axis, Strided indices) {
  if (entries.type.elements() > kMostIndexedElements || table.type.elements() == 0 ||
      entries.type.dtype != table.type.dtype) {
    return std::nullopt;
  }
  Builder formula(entries, Core::kNone, table.type.shape[axis]);
  formula->motion = motion;
  formula->steps[0] = table.strides[axis];
  table.strides.insert(
      table.strides.erase(table.strides.begin() + static_cast<std::ptrdiff_t>(axis)),
      indices.strides.size(), 0);
  indices.strides.insert(indices.strides.begin(), axis, 0);
  indices.strides.resize(table.strides.size());
  formula.read(std::move(table));
  formula.read(std::move(indices));
  return formula;
}

std::shared_ptr<const Formula> from(const means::Gather& gather) {
  auto formula =
      indexing(Motion::kGather, gather.output, gather.table, gather.axis, gather.indices);
  return formula ? formula->finish() : nullptr;
}

std::shared_ptr<const Formula> from(const means::Scatter& scatter) {
  const TensorType& type = scatter.values.type;
  if (type.elements() == 0) return nullptr;
  auto formula = indexing(Motion::kScatter, {0, type, 0, graph::dense_strides(type.shape)},
                          scatter.table, scatter.axis, scatter.indices);
  if (!formula) return nullptr;
  formula->read(scatter.values);
  return formula->finish();
}

std::shared_ptr<const Formula> from(const means::Product& product) {
  const std::int64_t depth = product.a.type.shape.back();
  if (!suits(product.a) || !suits(product.b) || !suits(product.output) ||
      product.a.type.dtype != product.b.type.dtype ||
      static_cast<double>(product.output.type.elements()) * static_cast<double>(depth) >
          kMostMultiplications) {
    return nullptr;
  }
  Builder formula(product.output, Core::kProduct, depth);
  Strided a = product.a;
  Strided b = product.b;
  formula->steps = {std::exchange(a.strides.back(), 0), std::exchange(b.strides.end()[-2], 0)};
  formula->may_use_tf32 = product.may_use_tf32;
  const Term left = formula.read(std::move(a));
  Term sum = formula.apply("product", {left, formula.read(std::move(b))});
  if (product.scale != 1) sum = formula.apply("mul", {sum, product.scale});
  if (!product.addend) return formula.finish();
  Term addend = formula.read(*product.addend);
  if (product.addend_scale != 1) addend = formula.apply("mul", {addend, product.addend_scale});
  formula.apply("add", {sum, addend});
  return formula.finish();
}

// The output's channels are split into groups and their members.
std::shared_ptr<const Formula> from(const means::Convolution& convolution) {
  constexpr std::int64_t kMostTaps = 64;
  const auto& [input, weights, output, bias, steps, padding, dilations, may_use_tf32] = convolution;
  const Shape& sizes = weights.type.shape;
  const auto& strides = weights.strides;
  const std::int64_t groups = input.type.shape[1] / sizes[1];
  const std::int64_t members = sizes[0] / groups;
  const std::int64_t taps = sizes[2] * sizes[3];
  const auto has_stride = [&](std::size_t d, std::int64_t stride) {
    return sizes[d] == 1 || strides[d] == stride;
  };
  if (!suits(input) || !suits(weights) || !suits(output) ||
      input.type.dtype != weights.type.dtype || taps > kMostTaps || !has_stride(3, 1) ||
      !has_stride(2, sizes[3]) || !has_stride(1, taps) ||
      static_cast<double>(output.type.elements()) * static_cast<double>(sizes[1] * taps) >
          kMostMultiplications) {
    return nullptr;
  }
  const auto split = [&](Strided array) {
    array.type.shape[1] = members;
    array.type.shape.insert(array.type.shape.begin() + 1, groups);
    array.strides.insert(array.strides.begin() + 1, array.strides[1] * members);
    return array;
  };
  Builder formula(split(output), Core::kProduct, sizes[1] * taps);
  formula->steps = {input.strides[1], 1};
  formula->may_use_tf32 = may_use_tf32;
  formula->is_convolution = true;
  const Shape& in = input.strides;
  const Term left =
      formula.read({input.buffer,
                    input.type,
                    input.offset - (padding[0] * in[2]) - (padding[1] * in[3]),
                    {in[0], in[1] * sizes[1], 0, in[2] * steps[0], in[3] * steps[1]}});
  const Term right = formula.read({weights.buffer,
                                   weights.type,
                                   weights.offset,
                                   {0, weights.strides[0] * members, weights.strides[0], 0, 0}});
  if (taps > 1 || padding != std::array<std::int64_t, 2>{}) {
    formula->window = {{sizes[2], sizes[3]},
                       dilations,
                       {input.type.shape[2], input.type.shape[3]},
                       {in[2], in[3]},
                       padding};
    formula.read({0, input.type, 0, {0, 0, 0, steps[0], 0}});
    formula.read({0, input.type, 0, {0, 0, 0, 0, steps[1]}});
  }
  const Term sum = formula.apply("product", {left, right});
  if (bias) formula.apply("add", {sum, formula.read(split(*bias))});
  return formula.finish();
}

std::shared_ptr<const Formula> softmax(const means::Reduction& reduction, std::int64_t length) {
  Builder formula(reduction.output, Core::kWithinRows, length);
  formula.number_elements(reduction.axes);
  const Term x = formula.read(reduction.input);
  const Term lowered = formula.apply("sub", {x, formula.apply("row_maximum", {x})});
  const Term raised = formula.apply("exp", {lowered});
  const Term total = formula.apply("row_add", {raised});
  if (reduction.kind == Reduce::kSoftmax) {
    formula.apply("div", {raised, total});
  } else {
    formula.apply("sub", {lowered, formula.apply("log", {total})});
  }
  return formula.finish();
}

std::shared_ptr<const Formula> from(const means::Reduction& reduction) {
  const std::int64_t length = length_along(reduction.input, reduction.axes);
  if (!suits_rows(reduction.input, reduction.output, length)) return nullptr;
  if (reduction.kind == Reduce::kSoftmax || reduction.kind == Reduce::kLogSoftmax) {
    return softmax(reduction, length);
  }
  // The axes must make one walk of equal steps.
  Strided first = reduction.input;
  std::vector<std::pair<std::int64_t, std::int64_t>> walked;
  for (std::size_t i = reduction.axes.size(); i-- > 0;) {
    const std::size_t axis = reduction.axes[i];
    if (first.type.shape[axis] > 1)
      walked.emplace_back(first.strides[axis], first.type.shape[axis]);
    first.strides.erase(first.strides.begin() + static_cast<std::ptrdiff_t>(axis));
  }
  std::ranges::sort(walked);
  const auto has_gap = [](const auto& a, const auto& b) { return a.first * a.second != b.first; };
  if (std::ranges::adjacent_find(walked, has_gap) != walked.end() ||
      first.strides.size() >= kMaxDimensions) {
    return nullptr;
  }
  Builder formula(reduction.output, Core::kReduction, length);
  formula->steps[0] = walked.front().first;
  const Term x = formula.read(std::move(first));
  if (reduction.kind == Reduce::kMean) {
    formula.mean(x);
  } else if (reduction.kind == Reduce::kSum) {
    formula.apply("row_add", {x});
  } else {
    formula.apply(reduction.kind == Reduce::kMax ? "row_maximum" : "row_minimum", {x});
  }
  return formula.finish();
}

std::shared_ptr<const Formula> from(const means::Normalization& norm) {
  const std::int64_t length = length_along(norm.input, norm.axes);
  if (!suits_rows(norm.input, norm.output, length)) return nullptr;
  Builder formula(norm.output, Core::kWithinRows, length);
  formula.number_elements(norm.axes);
  Term x = formula.read(norm.input);
  // The second round takes out the first one's rounding, which a row of equal values would magnify.
  for (int round = 0; round < 2 && norm.is_centered; ++round)
    x = formula.apply("sub", {x, formula.mean(x)});
  const Term variance = formula.mean(formula.apply("mul", {x, x}));
  x = formula.apply("mul",
                    {x, formula.apply("rsqrt", {formula.apply("add", {variance, norm.eps})})});
  if (norm.scale) x = formula.apply("mul", {x, formula.read(*norm.scale)});
  if (norm.shift) formula.apply("add", {x, formula.read(*norm.shift)});
  return formula.finish();
}

}  // namespace

std::shared_ptr<const Formula> formula_of(const Meaning& meaning) {
  return std::visit([](const auto& each) { return from(each); }, meaning);
}

}  // namespace launcher::passes::fuse
