#include "torch/lower/formulas.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <unordered_map>

#include "launcher/error.hpp"

namespace launcher::pytorch {
namespace {

using Term = Pointwise::Argument;

// This call of the operator has no formula.
struct Opaque : std::exception {};

bool is_half(at::ScalarType dtype) { return dtype == at::kHalf || dtype == at::kBFloat16; }
bool is_float(at::ScalarType dtype) {
  return is_half(dtype) || dtype == at::kFloat || dtype == at::kDouble;
}

DType to_dtype(at::ScalarType dtype) {
  switch (dtype) {
    case at::kHalf:
      return DType::kFloat16;
    case at::kBFloat16:
      return DType::kBFloat16;
    case at::kFloat:
      return DType::kFloat32;
    case at::kDouble:
      return DType::kFloat64;
    case at::kInt:
      return DType::kInt32;
    case at::kLong:
      return DType::kInt64;
    case at::kBool:
    case at::kByte:
      return DType::kUInt8;
    default:
      throw Opaque();
  }
}

Strided to_strided(const Layout& layout, std::size_t buffer, std::int64_t skipped_bytes) {
  if (layout.is_negated) throw Opaque();
  return {buffer,
          {{layout.sizes.begin(), layout.sizes.end()}, to_dtype(layout.dtype)},
          layout.offset - (skipped_bytes / layout.element_bytes()),
          {layout.strides.begin(), layout.strides.end()}};
}

// Computes as PyTorch's kernels do: in float32 or float64, with one rounding at the end.
class Builder {
 public:
  Builder(const Step& step, const View& output, at::ScalarType type, bool is_on_gpu)
      : dtype(type), on_gpu(is_on_gpu), formula(to_strided(output.layout, 0, 0)), step_(step) {
    if (!is_float(dtype)) throw Opaque();
  }

  Term operator()(const char* op, std::vector<Term> arguments) {
    return formula.apply(op, to_dtype(dtype == at::kDouble ? dtype : at::kFloat),
                         std::move(arguments));
  }
  /// For what the kernel converts to the tensors' type.
  Term rounded(Term value) { return formula.apply("cast", to_dtype(dtype), {value}); }

  [[nodiscard]] const c10::IValue& constant(int i) const { return step_.arguments.at(i); }
  [[nodiscard]] bool is_absent(int i) const { return constant(i).isNone(); }
  [[nodiscard]] const View* view(int i) const { return step_.view_at(i); }
  [[nodiscard]] std::optional<double> number(int i) const {
    const c10::IValue& value = constant(i);
    if (view(i) != nullptr || value.isNone()) return std::nullopt;
    const at::Scalar scalar = value.isTensor() ? value.toTensor().item() : value.toScalar();
    if (scalar.isComplex()) throw Opaque();
    return scalar.toDouble();
  }

  /// A tensor of any type.
  Term read(const View* from) {
    if (from == nullptr) throw Opaque();
    const auto extent = std::ranges::find(step_.extents, from->slot, &Extent::slot);
    if (extent == step_.extents.end()) throw Opaque();
    const auto position = static_cast<std::size_t>(extent - step_.extents.begin());
    return formula.read(to_strided(from->layout, position, extent->offset_bytes));
  }

  /// An argument that the kernel takes without rounding it.
  Term operator[](int i) {
    if (const auto value = number(i)) {
      // Some of the CPU's kernels round a number to half precision, and some do not.
      const bool is_exact =
          static_cast<double>(c10::BFloat16(static_cast<float>(*value))) == *value &&
          static_cast<double>(c10::Half(static_cast<float>(*value))) == *value;
      if (!on_gpu && is_half(dtype) && !is_exact) throw Opaque();
      return *value;
    }
    const at::ScalarType given = view(i) != nullptr ? view(i)->layout.dtype : at::kLong;
    if (given != at::kBool && (!is_float(given) || c10::promoteTypes(given, dtype) != dtype)) {
      throw Opaque();
    }
    return read(view(i));
  }

  /// `base` plus `sign` times `value` times the argument, which is a number.
  Term add_scaled(Term base, Term value, int factor, double sign = 1) {
    if (number(factor) == 1) return (*this)(sign > 0 ? "add" : "sub", {base, value});
    if (!on_gpu && is_half(dtype)) throw Opaque();  // The product may be rounded too.
    if (!is_half(dtype))
      return (*this)("add", {base, (*this)("mul", {sign * *number(factor), value})});
    // The kernel does not round the product, which shows in half precision where the two cancel.
    const double narrow = static_cast<float>(sign * *number(factor));
    const Term product = formula.apply("mul", DType::kFloat64, {narrow, value});
    return (*this)("cast", {formula.apply("add", DType::kFloat64, {base, product})});
  }

  at::ScalarType dtype;
  bool on_gpu;
  Pointwise formula;

 private:
  const Step& step_;
};

Term divide(Builder& f, const Step& step) {
  if (step.arguments.size() > 2 && !f.is_absent(2)) throw Opaque();
  const auto divisor = f.number(1);
  if (!divisor || !f.on_gpu) return f("div", {f[0], f[1]});
  const double inverse = f.dtype == at::kDouble ? 1 / *divisor : 1 / static_cast<float>(*divisor);
  return f("mul", {f[0], inverse});
}

// PyTorch's special cases differ from pow() at zeros and infinities.
Term power(Builder& f, const Step& /*step*/) {
  if (f.number(0)) return f("pow", {f.rounded(f[0]), f[1]});
  const Term x = f[0];
  const auto exponent = f.number(1);
  if (!exponent) return f("pow", {x, f[1]});
  if (!f.constant(1).isScalar()) throw Opaque();
  const auto square = [&] { return f.rounded(f("mul", {x, x})); };
  if (*exponent == 1) return f("cast", {x});
  if (*exponent == 2) return square();
  if (is_half(f.dtype) && !f.on_gpu) throw Opaque();
  if (*exponent == 3) return f("mul", {square(), x});
  if (std::abs(*exponent) == 0.5) return f(*exponent > 0 ? "sqrt" : "rsqrt", {x});
  if (*exponent == -1 || *exponent == -2) return f("div", {1, *exponent == -1 ? x : square()});
  return f("pow", {x, f.rounded(f[1])});
}

// Of two zeros, the CPU's kernels keep the tensor's. A GPU's take +0 as greater than -0.
Term bounded(Builder& f, Term x, double bound, bool is_lower) {
  const bool takes_equal = f.on_gpu && bound == 0 && std::signbit(bound) != is_lower;
  if (std::isnan(bound)) throw Opaque();
  const Term limit = f.rounded(bound);
  const char* compare = takes_equal ? "less_equal" : "less";
  return f("where", {is_lower ? f(compare, {x, limit}) : f(compare, {limit, x}), limit, x});
}

Term clamp(Builder& f, std::optional<int> low, std::optional<int> high) {
  Term x = f("cast", {f[0]});
  for (const auto& [bound, is_lower] : {std::pair(low, true), std::pair(high, false)}) {
    if (!bound || f.is_absent(*bound)) continue;
    if (!f.constant(*bound).isScalar()) throw Opaque();
    x = bounded(f, x, *f.number(*bound), is_lower);
  }
  return x;
}

// Which of two zeros the CPU's kernels give depends on the element's place in the tensor.
Term extreme(Builder& f, const Step& step) {
  if (!f.on_gpu) throw Opaque();
  const Term a = f.rounded(f[0]);
  const Term b = f.rounded(f[1]);
  const bool is_maximum = step.op->name == "maximum";
  const Term zero = is_maximum ? f("add", {a, b}) : f("neg", {f("sub", {f("neg", {a}), b})});
  const Term are_zeros = f("mul", {f("equal", {a, 0}), f("equal", {b, 0})});
  return f("where", {are_zeros, zero, f(step.op->name.c_str(), {a, b})});
}

Term batch_norm(Builder& f, const Step& /*step*/) {
  if (f.constant(5).toBool() || f.view(0) == nullptr) throw Opaque();
  const auto by_channel = [&](int i) {
    if (f.view(i) == nullptr) throw Opaque();
    View view = *f.view(i);
    view.layout.sizes.resize(f.view(0)->layout.sizes.size() - 1, 1);
    view.layout.strides.resize(view.layout.sizes.size(), 1);
    return f.read(&view);
  };
  Term scale = f("rsqrt", {f("add", {by_channel(4), f.constant(7).toDouble()})});
  if (f.view(1) != nullptr) scale = f("mul", {scale, by_channel(1)});
  const Term scaled = f("mul", {f("sub", {f[0], by_channel(3)}), scale});
  return f.view(2) != nullptr ? f("add", {scaled, by_channel(2)}) : scaled;
}

// On the CPU these go to oneDNN for some layouts, which treats infinities in its own way.
Term gelu(Builder& f, const Step& step) {
  if (!f.on_gpu) throw Opaque();
  const bool is_tanh = step.arguments.back().toStringRef() == "tanh";
  if (step.op->name != "gelu_backward") return f(is_tanh ? "gelu_tanh" : "gelu", {f[0]});
  return f(is_tanh ? "gelu_tanh_backward" : "gelu_backward", {f[0], f[1]});
}

// In half precision, a GPU's kernels for these round after each operation.
Term sigmoid_backward(Builder& f, const Step& /*step*/) {
  const Term result = f[1];
  if (!is_half(f.dtype)) return f("sigmoid_backward", {f[0], result});
  if (!f.on_gpu) throw Opaque();
  return f("mul", {f.rounded(f("mul", {f[0], f.rounded(f("sub", {1, result}))})), result});
}

Term tanh_backward(Builder& f, const Step& /*step*/) {
  const Term result = f[1];
  if (!is_half(f.dtype)) return f("tanh_backward", {f[0], result});
  if (!f.on_gpu) throw Opaque();
  return f("mul", {f[0], f.rounded(f("sub", {1, f.rounded(f("mul", {result, result}))}))});
}

// A GPU's kernels multiply by a sixth, and the CPU's divide.
Term hard_gate(Builder& f, const Step& step) {
  if (!f.on_gpu || f.dtype == at::kDouble) throw Opaque();
  const Term x = f[0];
  const Term gate = f("minimum", {f("maximum", {f("add", {x, 3}), 0}), 6});
  const Term sixth = static_cast<double>(1.0F / 6.0F);
  return f("mul", {step.op->name.starts_with("hardswish") ? f("mul", {x, gate}) : gate, sixth});
}

using Rule = std::function<Term(Builder&, const Step&)>;

std::unordered_map<std::string_view, Rule> make_rules() {
  using B = Builder&;
  using S = const Step&;
  std::unordered_map<std::string_view, Rule> rules{
      {"add", [](B f, S) { return f.add_scaled(f[0], f[1], 2); }},
      {"sub", [](B f, S) { return f.add_scaled(f[0], f[1], 2, -1); }},
      {"rsub", [](B f, S) { return f.add_scaled(f[1], f[0], 2, -1); }},
      {"mul", [](B f, S) { return f("mul", {f[0], f[1]}); }},
      {"div", divide},
      {"reciprocal", [](B f, S) { return f("div", {1, f[0]}); }},
      {"pow", power},
      {"addcmul", [](B f, S) { return f.add_scaled(f[0], f("mul", {f[1], f[2]}), 3); }},
      {"addcdiv", [](B f, S) { return f.add_scaled(f[0], f("div", {f[1], f[2]}), 3); }},
      {"relu", [](B f, S) { return bounded(f, f[0], 0, true); }},
      {"clamp", [](B f, S) { return clamp(f, 1, 2); }},
      {"hardtanh", [](B f, S) { return clamp(f, 1, 2); }},
      {"clamp_min", [](B f, S) { return clamp(f, 1, std::nullopt); }},
      {"clamp_max", [](B f, S) { return clamp(f, std::nullopt, 1); }},
      {"maximum", extreme},
      {"minimum", extreme},
      {"leaky_relu",
       [](B f, S) { return f("where", {f("less", {0, f[0]}), f[0], f("mul", {f[0], f[1]})}); }},
      {"gelu", gelu},
      {"hardswish", hard_gate},
      {"hardsigmoid", hard_gate},
      {"where", [](B f, S) { return f("where", {f.read(f.view(0)), f[1], f[2]}); }},
      {"masked_fill", [](B f, S) { return f("where", {f.read(f.view(1)), f[2], f[0]}); }},
      {"clone", [](B f, S) { return f("cast", {f[0]}); }},
      {"_to_copy", [](B f, S) { return f("cast", {f.read(f.view(0))}); }},
      {"copy", [](B f, S) { return f("cast", {f.read(f.view(1))}); }},
      {"native_batch_norm", batch_norm},
      {"cudnn_batch_norm", batch_norm},
      {"threshold_backward",
       [](B f, S) { return f("threshold_backward", {f[0], f[1], f.rounded(f[2])}); }},
      {"gelu_backward", gelu},
      {"sigmoid_backward", sigmoid_backward},
      {"tanh_backward", tanh_backward},
      {"silu_backward", [](B f, S) { return f("silu_backward", {f[0], f[1]}); }},
      {"leaky_relu_backward",
       [](B f, S) { return f("where", {f("less", {0, f[1]}), f[0], f("mul", {f[0], f[2]})}); }},
      {"native_dropout_backward", [](B f, S) { return f("mul", {f("mul", {f[0], f[1]}), f[2]}); }}};
  for (const char* op : {"neg", "abs", "exp", "log", "sqrt", "rsqrt", "sin", "cos", "erf",
                         "sigmoid", "tanh", "silu"}) {
    rules[op] = [op](B f, S) { return f(op, {f[0]}); };
  }
  return rules;
}

Pointwise compare(const Step& step, const View& output, std::string_view name, bool on_gpu) {
  const View* first = step.view_at(0);
  if (first == nullptr) throw Opaque();
  // Beside a tensor with dimensions, one without takes the other's type. Otherwise the wider wins.
  const c10::IValue& given = step.arguments[1];
  const View* second = step.view_at(1);
  const bool is_number =
      second == nullptr &&
      (!given.isTensor() || given.toTensor().unsafeGetTensorImpl()->is_wrapped_number());
  if (first->layout.sizes.empty() && !is_number &&
      (second != nullptr ? second->layout.dtype : given.toTensor().scalar_type()) !=
          first->layout.dtype) {
    throw Opaque();
  }
  Builder f(step, output, first->layout.dtype, on_gpu);
  const Term a = f[0];
  const Term b = f.rounded(second != nullptr ? f[1] : Term(*f.number(1)));
  if (name == "eq" || name == "ne") {
    f(name == "eq" ? "equal" : "not_equal", {a, b});
  } else {
    f(name[1] == 't' ? "less" : "less_equal",
      name[0] == 'l' ? std::vector{a, b} : std::vector{b, a});
  }
  return std::move(f.formula);
}

}  // namespace

bool overlaps_itself(const Layout& layout) {
  c10::SmallVector<std::pair<std::int64_t, std::int64_t>, 6> axes;
  for (std::size_t i = 0; i < layout.sizes.size(); ++i) {
    axes.emplace_back(layout.strides[i], layout.sizes[i]);
  }
  std::ranges::sort(axes);
  std::int64_t reach = 1;
  for (const auto& [stride, size] : axes) {
    if (size > 1 && stride < reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

std::optional<Pointwise> formula_of(const Step& step, bool on_gpu) {
  static const auto& rules = *new auto(make_rules());
  std::string_view name = step.op->name;
  const bool is_in_place = name.ends_with('_');
  if (is_in_place) name.remove_suffix(1);
  const bool has_product = !step.products.empty() && step.products.front().position == 0;
  const View* product = has_product ? &step.products.front().view : nullptr;
  const View* output = is_in_place ? step.view_at(0) : product;
  if (output == nullptr || step.writes != Slots{output->slot} || output->layout.count() == 0 ||
      overlaps_itself(output->layout) ||
      !is_among(step.op->overload, {"", "Tensor", "Scalar", "self", "Tensor_mode", "Tensor_Scalar",
                                    "Tensor_Tensor"})) {
    return std::nullopt;
  }
  try {
    if (output->layout.dtype == at::kBool && is_among(name, {"lt", "le", "gt", "ge", "eq", "ne"})) {
      return compare(step, *output, name, on_gpu);
    }
    const auto rule = rules.find(name);
    if (rule == rules.end() || !is_float(output->layout.dtype)) return std::nullopt;
    Builder f(step, *output, output->layout.dtype, on_gpu);
    rule->second(f, step);
    return std::move(f.formula);
  } catch (const Opaque&) {
    return std::nullopt;
  } catch (const Error&) {  // Such as shapes that broadcast in PyTorch alone.
    return std::nullopt;
  }
}

}  // namespace launcher::pytorch
