// The operations along an axis: `sum`, `mean`, `max` and `softmax`.
#include <algorithm>
#include <cmath>

#include "kernels/dispatch.hpp"
#include "kernels/kernels.hpp"
#include "ops/alarm.hpp"
#include "ops/builtins.hpp"
#include "ops/call.hpp"
#include "ops/cuda/prepare.hpp"
#include "ops/geometry.hpp"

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
  using Op = std::conditional_t<kReduction == Reduction::kMax, kernels::Maximum, kernels::Add>;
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
    context.stream.enqueue(
        [=, in = context.in<T>(0), out = context.out<T>(), alarm = alarm_of(context)] {
          if (!exact_sum_loop(layout, in, out)) raise_on_cpu(alarm);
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
    context.stream.enqueue([=, in = context.in(0), out = context.out()] { loop(layout, in, out); });
  }};
}

AxisLayout reduce_layout(const OpCall& call) {
  const auto& in = std::get<TensorType>(call.inputs[0]);
  if (find(call.fields, "axis") != nullptr) return axis_layout(in.shape, axis_of(call, in, 0));
  return {.length = static_cast<std::int64_t>(in.elements())};
}

OpSignature infer_reduce(std::string_view name, Reduction reduction, const OpCall& call) {
  const TensorType& in = only_input(name, call);
  if (reduction == Reduction::kMean) require_float(name, in);
  TensorType out{{}, in.dtype};
  std::size_t length = in.elements();
  if (find(call.fields, "axis") != nullptr) {
    const std::size_t axis = axis_of(call, in, 0);
    length = static_cast<std::size_t>(in.shape[axis]);
    out.shape = in.shape;
    out.shape.erase(out.shape.begin() + static_cast<std::ptrdiff_t>(axis));
  }
  if (reduction == Reduction::kMax && length == 0) {
    refuse("max of no elements has no value: the input is {}", to_string(in));
  }
  return memory_bound(std::move(out), in.size_bytes());
}

template <Reduction kReduction>
Operation reduce_operation(const char* name) {
  return {.name = name,
          .fields = {"axis"},
          .infer = [name](const OpCall& call) { return infer_reduce(name, kReduction, call); },
          .cpu =
              [](const OpCall& call, PrepareContext&) {
                return with_type(call.outputs[0].dtype, [&]<typename T>(T) {
                  if constexpr (kReduction == Reduction::kSum && kernels::Integer<T>) {
                    return exact_sum_on_cpu<T>(reduce_layout(call));
                  } else {
                    return on_cpu(reduce_loop<kReduction, T>, reduce_layout(call));
                  }
                });
              },
          .cuda = LAUNCHER_IF_CUDA([](const OpCall& call, PrepareContext&) {
            return cuda::reduce(kReduction, call.outputs[0].dtype, reduce_layout(call));
          })};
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
  return {reduce_operation<Reduction::kSum>("sum"),
          reduce_operation<Reduction::kMean>("mean"),
          reduce_operation<Reduction::kMax>("max"),
          {"softmax",
           {"axis"},
           infer_softmax,
           softmax_on_cpu,
           LAUNCHER_IF_CUDA([](const OpCall& call, PrepareContext&) {
             return cuda::softmax(call.outputs[0].dtype, softmax_layout(call));
           })}};
}

}  // namespace launcher::ops
