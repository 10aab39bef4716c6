// The operations along an axis: `sum`, `mean`, `max`, `min` and `softmax`.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "kernels/dispatch.hpp"
#include "kernels/kernels.hpp"
#include "ops/alarm.hpp"
#include "ops/builtins.hpp"
#include "ops/call.hpp"
#include "ops/cuda/prepare.hpp"
#include "ops/geometry.hpp"
#include "ops/points.hpp"

namespace launcher::ops {
namespace {

using kernels::convert;
using kernels::with_type;

using AxisLoop = void (*)(const AxisLayout&, const void* in, void* out);

// Neighbouring columns are folded together, so that memory is read in order.
constexpr std::int64_t kColumns = 64;

// The CPU adds one element at a time, which in float would lose the small ones.
template <typename T>
using Wide = std::conditional_t<kernels::Integer<T>, T, double>;
template <typename T>
using Columns = std::array<Wide<T>, kColumns>;

// Calls visit(outer, first column, column count).
template <typename Visitor>
void for_each_tile(const AxisLayout& layout, const Visitor& visit) {
  for (std::int64_t outer = 0; outer < layout.outer; ++outer) {
    for (std::int64_t column = 0; column < layout.inner; column += kColumns) {
      visit(outer, column, static_cast<std::size_t>(std::min(kColumns, layout.inner - column)));
    }
  }
}

template <typename Op, typename T, typename Term>
Columns<T> fold(const AxisLayout& layout, const T* first, std::size_t count, const Term& term) {
  Columns<T> results;
  std::fill_n(results.begin(), count, 0);
  for (std::int64_t at = 0; at < layout.length; ++at) {
    const T* row = first + at * layout.inner;
    for (std::size_t i = 0; i < count; ++i) {
      const Wide<T> value = term(convert<Wide<T>>(row[i]), i);
      results[i] = at == 0 ? value : Op::apply(results[i], value);
    }
  }
  return results;
}

constexpr auto kItself = [](auto value, std::size_t /*column*/) { return value; };

template <Reduction kReduction, typename T>
void reduce_loop(const AxisLayout& layout, const void* in, void* out) {
  using Op = std::conditional_t<
      kReduction == Reduction::kMax, kernels::Maximum,
      std::conditional_t<kReduction == Reduction::kMin, kernels::Minimum, kernels::Add>>;
  for_each_tile(layout, [&](std::int64_t outer, std::int64_t column, std::size_t count) {
    const T* first = static_cast<const T*>(in) + outer * layout.length * layout.inner + column;
    Columns<T> results = fold<Op>(layout, first, count, kItself);
    T* to = static_cast<T*>(out) + outer * layout.inner + column;
    for (std::size_t i = 0; i < count; ++i) {
      if constexpr (kReduction == Reduction::kMean && !kernels::Integer<T>) {
        results[i] /= static_cast<double>(layout.length);
      }
      to[i] = convert<T>(results[i]);
    }
  });
}

// Whether every sum fits in T.
template <typename T>
bool exact_sum_loop(const AxisLayout& layout, const T* in, T* out) {
  bool fits = true;
  for_each_tile(layout, [&](std::int64_t outer, std::int64_t column, std::size_t count) {
    const T* first = in + outer * layout.length * layout.inner + column;
    std::array<kernels::ExactSum, kColumns> sums;
    std::fill_n(sums.begin(), count, 0);
    for (std::int64_t at = 0; at < layout.length; ++at) {
      const T* row = first + at * layout.inner;
      for (std::size_t i = 0; i < count; ++i) sums[i] += row[i];
    }
    T* to = out + outer * layout.inner + column;
    for (std::size_t i = 0; i < count; ++i) {
      to[i] = static_cast<T>(sums[i]);
      fits = fits && to[i] == sums[i];
    }
  });
  return fits;
}

template <typename T>
PreparedOp exact_sum_on_cpu(const AxisLayout& layout) {
  return {[=](const TaskContext& context) {
    context.stream.enqueue([=, in = static_cast<const T*>(layout.input(context)),
                            out = context.out<T>(), alarm = alarm_of(context)] {
      if (!exact_sum_loop(layout, in, out)) kernels::raise_alarm(alarm);
    });
  }};
}

template <typename T>
void softmax_loop(const AxisLayout& layout, const void* in, void* out) {
  for_each_tile(layout, [&](std::int64_t outer, std::int64_t column, std::size_t count) {
    const std::int64_t offset = outer * layout.length * layout.inner + column;
    const T* from = static_cast<const T*>(in) + offset;
    T* to = static_cast<T*>(out) + offset;
    const Columns<T> peaks = fold<kernels::Maximum>(layout, from, count, kItself);
    const auto weight = [&](double value, std::size_t i) { return std::exp(value - peaks[i]); };
    const Columns<T> totals = fold<kernels::Add>(layout, from, count, weight);
    for (std::int64_t at = 0; at < layout.length; ++at) {
      const std::int64_t row = at * layout.inner;
      for (std::size_t i = 0; i < count; ++i) {
        (to + row)[i] = convert<T>(weight(convert<double>((from + row)[i]), i) / totals[i]);
      }
    }
  });
}

PreparedOp on_cpu(AxisLoop loop, const AxisLayout& layout) {
  return {[=](const TaskContext& context) {
    context.stream.enqueue(
        [=, in = layout.input(context), out = context.out()] { loop(layout, in, out); });
  }};
}

// Ascending.
std::vector<std::size_t> reduced_axes(const OpCall& call) {
  const auto& in = std::get<TensorType>(call.inputs[0]);
  std::vector<std::size_t> all(in.shape.size());
  std::iota(all.begin(), all.end(), 0);
  std::vector<std::size_t> axes = axes_field(call, "axis", in).value_or(all);
  std::ranges::sort(axes);
  return axes;
}

// Also adds to `stages` a copy that puts the axes side by side, or counts bool as int64, if need
// be.
AxisLayout reduce_layout(const OpCall& call, Stages& stages) {
  const auto& in = std::get<TensorType>(call.inputs[0]);
  const std::vector<std::size_t> axes = reduced_axes(call);
  const auto is_reduced = [&](std::size_t axis) { return std::ranges::binary_search(axes, axis); };
  std::vector<std::size_t> order(in.shape.size());
  std::iota(order.begin(), order.end(), 0);
  const bool are_apart = !axes.empty() && axes.back() - axes.front() >= axes.size();
  if (are_apart) std::ranges::stable_sort(order, {}, is_reduced);

  AxisLayout layout;
  bool is_past = false;
  for (const std::size_t axis : order) {
    is_past = is_past || is_reduced(axis);
    std::int64_t& kept = is_past ? layout.inner : layout.outer;
    (is_reduced(axis) ? layout.length : kept) *= in.shape[axis];
  }
  const DType dtype = call.outputs[0].dtype;
  if (!are_apart && dtype == in.dtype) return layout;

  const Shape dense = dense_strides(in.shape);
  Shape shape;
  Shape strides;
  for (const std::size_t axis : order) {
    shape.push_back(in.shape[axis]);
    strides.push_back(dense[axis]);
  }
  Stage copy(dtype == in.dtype ? kernels::PointWork::kCopy : kernels::PointWork::kWiden, dtype,
             shape);
  copy.read(0, input_place(call, 0), in.dtype, strides).out =
      stages.reserve(in.elements() * size_of(dtype));
  stages.all.push_back(std::move(copy));
  layout.staged_bytes = stages.scratch_bytes;
  return layout;
}

OpSignature infer_reduce(std::string_view name, Reduction reduction, const OpCall& call) {
  const TensorType& in = only_input(name, call);
  if (reduction == Reduction::kMean) require_float(name, in);
  const bool counts = reduction == Reduction::kSum && in.dtype == DType::kBool;
  const bool keeps_axes = field(call, "keepdims", &Value::as_bool).value_or(false);
  const std::vector<std::size_t> axes = reduced_axes(call);
  TensorType out{{}, counts ? DType::kInt64 : in.dtype};
  for (std::size_t axis = 0; axis < in.shape.size(); ++axis) {
    if (!std::ranges::binary_search(axes, axis)) {
      out.shape.push_back(in.shape[axis]);
      continue;
    }
    if (keeps_axes) out.shape.push_back(1);
    if (in.shape[axis] == 0 && (reduction == Reduction::kMax || reduction == Reduction::kMin)) {
      refuse("{} of no elements has no value: the input is {}", name, to_string(in));
    }
  }
  return memory_bound(std::move(out), in.size_bytes());
}

using Kind = means::Reduction::Kind;

Meaning meaning_of(Kind kind, const OpCall& call) {
  const auto& in = std::get<TensorType>(call.inputs[0]);
  if (in.dtype != call.outputs[0].dtype) return {};
  means::Reduction reduction{.kind = kind, .axes = reduced_axes(call)};
  reduction.input.type = reduction.output.type = in;
  if (kind == Kind::kSoftmax) {
    if (!in.shape.empty()) reduction.axes = {axis_of(call, in, -1)};
    return reduction;
  }
  Shape& shape = reduction.output.type.shape;
  for (std::size_t i = reduction.axes.size(); i-- > 0;) {
    shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(reduction.axes[i]));
  }
  return reduction;
}

template <Reduction kReduction>
PreparedOp reduce_on([[maybe_unused]] DeviceKind device, DType dtype, const AxisLayout& layout) {
#if LAUNCHER_HAS_CUDA
  if (device == DeviceKind::kCuda) return cuda::reduce(kReduction, dtype, layout);
#endif
  return with_type(dtype, [&]<typename T>(T) {
    if constexpr (kReduction == Reduction::kSum && kernels::Integer<T>) {
      return exact_sum_on_cpu<T>(layout);
    } else {
      return on_cpu(reduce_loop<kReduction, T>, layout);
    }
  });
}

template <Reduction kReduction>
PreparedOp prepare_reduce(const OpCall& call, DeviceKind device) {
  Stages stages;
  PreparedOp reduce =
      reduce_on<kReduction>(device, call.outputs[0].dtype, reduce_layout(call, stages));
  if (stages.all.empty()) return reduce;
  return {[first = prepare_stages(stages, device).launch,
           second = std::move(reduce.launch)](const TaskContext& context) {
            first(context);
            second(context);
          },
          stages.scratch_bytes + reduce.scratch_bytes};
}

template <Reduction kReduction>
Operation reduce_operation(const char* name, Kind kind) {
  return on_both(
      {.name = name,
       .fields = {"axis", "keepdims"},
       .infer = [name](const OpCall& call) { return infer_reduce(name, kReduction, call); },
       .meaning = [kind](const OpCall& call) { return meaning_of(kind, call); }},
      prepare_reduce<kReduction>);
}

OpSignature infer_softmax(const OpCall& call) {
  const TensorType& in = only_input("softmax", call);
  require_float("softmax", in);
  if (!in.shape.empty() || find(call.fields, "axis") != nullptr) axis_of(call, in, -1);
  return memory_bound(in, 2 * in.size_bytes());
}

AxisLayout softmax_layout(const OpCall& call) {
  const TensorType& type = call.outputs[0];
  return type.shape.empty() ? AxisLayout{} : axis_layout(type.shape, axis_of(call, type, -1));
}

PreparedOp softmax_on_cpu(const OpCall& call, PrepareContext& /*context*/) {
  const AxisLoop loop = with_type(call.outputs[0].dtype, []<typename T>(T) -> AxisLoop {
    if constexpr (kernels::Integer<T>) {
      return nullptr;
    } else {
      return softmax_loop<T>;
    }
  });
  return on_cpu(loop, softmax_layout(call));
}

}  // namespace

std::vector<Operation> reduce_operations() {
  return {reduce_operation<Reduction::kSum>("sum", Kind::kSum),
          reduce_operation<Reduction::kMean>("mean", Kind::kMean),
          reduce_operation<Reduction::kMax>("max", Kind::kMax),
          reduce_operation<Reduction::kMin>("min", Kind::kMin),
          {.name = "softmax",
           .fields = {"axis"},
           .infer = infer_softmax,
           .cpu = softmax_on_cpu,
           .cuda = LAUNCHER_IF_CUDA([](const OpCall& call, PrepareContext&) {
             return cuda::softmax(call.outputs[0].dtype, softmax_layout(call));
           }),
           .meaning = [](const OpCall& call) { return meaning_of(Kind::kSoftmax, call); }}};
}

}  // namespace launcher::ops
