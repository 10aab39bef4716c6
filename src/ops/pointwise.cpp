// The operations of kernels/arithmetic.hpp, `cast` and `copy`.
#include <cstring>

#include "kernels/dispatch.hpp"
#include "launcher/text.hpp"
#include "ops/alarm.hpp"
#include "ops/builtins.hpp"
#include "ops/call.hpp"
#include "ops/cuda/prepare.hpp"
#include "ops/geometry.hpp"
#include "ops/points.hpp"

namespace launcher::ops {
namespace {

using kernels::Compute;
using kernels::convert;
using kernels::with_type;

using UnaryLoop = void (*)(const void* in, void* out, std::size_t count);
// Returns false if it met an integer division by zero.
using BinaryLoop = bool (*)(const BinaryLayout&, std::array<const void*, 2> in, void* out);

template <typename Op, typename T>
void unary_loop(const void* in, void* out, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    static_cast<T*>(out)[i] =
        convert<T>(Op::apply(convert<Compute<T>>(static_cast<const T*>(in)[i])));
  }
}

template <typename From, typename To>
void cast_loop(const void* in, void* out, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    static_cast<To*>(out)[i] = convert<To>(static_cast<const From*>(in)[i]);
  }
}

template <typename Op, typename T>
bool binary_loop(const BinaryLayout& layout, std::array<const void*, 2> in, void* out) {
  Compute<T> number{};
  std::memcpy(&number, &layout.number, sizeof(number));
  const BinaryLayout::Dimension run = layout.row;
  T* to = static_cast<T*>(out);
  bool defined = true;
  for (std::int64_t row = 0; row < layout.rows; ++row, to += run.extent) {
    const std::array<std::int64_t, 2> first = layout.offsets_of(row);
    const auto operand = [&](std::size_t side, std::int64_t i) {
      const auto* from = static_cast<const T*>(in[side]);
      return from == nullptr ? number
                             : convert<Compute<T>>(from[first[side] + i * run.stride[side]]);
    };
    for (std::int64_t i = 0; i < run.extent; ++i) {
      if constexpr (kernels::kSame<Op, kernels::Div> && kernels::Integer<T>) {
        defined = defined && operand(1, i) != 0;
      }
      to[i] = convert<T>(Op::apply(operand(0, i), operand(1, i)));
    }
  }
  return defined;
}

PreparedOp on_cpu(UnaryLoop loop, const OpCall& call) {
  return {[loop, count = call.outputs[0].elements()](const TaskContext& context) {
    context.stream.enqueue([=, in = context.in(0), out = context.out()] { loop(in, out, count); });
  }};
}

PreparedOp on_cpu(std::string_view name, BinaryLoop loop, const OpCall& call) {
  auto layout = std::make_shared<const BinaryLayout>(
      binary_layout(call.inputs[0], call.inputs[1], call.outputs[0]));
  return {[loop, layout, checks = graph::checks_divisor(name, call)](const TaskContext& context) {
    const kernels::Alarm alarm = checks ? alarm_of(context) : kernels::Alarm{};
    context.stream.enqueue([=, in = layout->operands(context), out = context.out()] {
      if (!loop(*layout, in, out)) kernels::raise_alarm(alarm);
    });
  }};
}

auto formula_of(const char* name) {
  return [name](const OpCall& call) {
    Pointwise formula({.type = call.outputs[0]});
    formula.apply(name, call.outputs[0].dtype, read_inputs(formula, call));
    return formula;
  };
}

// `loop_for` gives null for a type that the operation does not take.
Operation unary_operation(const char* name, UnaryLoop (*loop_for)(DType)) {
  return {.name = name,
          .infer =
              [=](const OpCall& call) {
                const TensorType& in = only_input(name, call);
                if (loop_for(in.dtype) == nullptr) require_float(name, in);
                if (name == std::string_view("neg")) require_arithmetic(name, in.dtype);
                return memory_bound(in, in.size_bytes());
              },
          .cpu = [=](const OpCall& call,
                     PrepareContext&) { return on_cpu(loop_for(call.outputs[0].dtype), call); },
          .cuda = LAUNCHER_IF_CUDA(
              [=](const OpCall& call, PrepareContext&) { return cuda::unary(name, call); }),
          .pointwise = formula_of(name)};
}

OpSignature infer_binary(std::string_view name, const OpCall& call) {
  require_inputs(name, call, 2, 2, "2 inputs");
  const auto* a = std::get_if<TensorType>(&call.inputs.front());
  const auto* b = std::get_if<TensorType>(&call.inputs.back());
  if (a == nullptr && b == nullptr) refuse("{} needs a buffer, but both inputs are numbers", name);
  if (name == "add" || name == "sub" || name == "div") {
    require_arithmetic(name, (a != nullptr ? a : b)->dtype);
  }
  if (a == nullptr || b == nullptr) {
    const TensorType& buffer = a != nullptr ? *a : *b;
    const Number number = number_of(call.inputs[a != nullptr ? 1 : 0]);
    require_operand(buffer.dtype, number);
    if (name == kernels::Div::kName && b == nullptr && is_integer(buffer.dtype) &&
        bytes_of(buffer.dtype, number) == 0) {
      refuse(R"(integer division by zero; give another divisor, or "cast" the input to float64)");
    }
    return memory_bound(buffer, buffer.size_bytes());
  }
  require_same_dtype(name, *a, *b);
  std::optional<Shape> shape = broadcast_shapes(a->shape, b->shape);
  if (!shape) {
    refuse("{} cannot broadcast {} with {}", name, to_string(a->shape), to_string(b->shape));
  }
  return memory_bound({std::move(*shape), a->dtype}, a->size_bytes() + b->size_bytes());
}

Operation binary_operation(const char* name, BinaryLoop (*loop_for)(DType)) {
  return {
      .name = name,
      .infer = [=](const OpCall& call) { return infer_binary(name, call); },
      .cpu = [=](const OpCall& call,
                 PrepareContext&) { return on_cpu(name, loop_for(call.outputs[0].dtype), call); },
      .cuda = LAUNCHER_IF_CUDA(
          [=](const OpCall& call, PrepareContext&) { return cuda::binary(name, call); }),
      .pointwise = formula_of(name)};
}

template <typename Op>
UnaryLoop unary_loop_for(DType dtype) {
  return with_type(dtype, []<typename T>(T) -> UnaryLoop {
    if constexpr (kernels::Takes<Op, T>) {
      return unary_loop<Op, T>;
    } else {
      return nullptr;
    }
  });
}

template <typename Op>
BinaryLoop binary_loop_for(DType dtype) {
  return with_type(dtype, []<typename T>(T) -> BinaryLoop { return binary_loop<Op, T>; });
}

OpSignature infer_copy(const OpCall& call) {
  const TensorType& in = only_input("copy", call);
  return memory_bound(in, in.size_bytes());
}

OpSignature infer_cast(const OpCall& call) {
  const TensorType& in = only_input("cast", call);
  const std::optional<std::string> dtype = field(call, "dtype", &Value::as_string);
  if (!dtype) refuse("cast needs a \"dtype\"");
  return memory_bound({in.shape, parse_dtype(*dtype)}, in.size_bytes());
}

// A cast to bool is a comparison with zero.
std::optional<Stages> truth_stages(const OpCall& call) {
  const DType from = std::get<TensorType>(call.inputs[0]).dtype;
  if (call.outputs[0].dtype != DType::kBool || from == DType::kBool) return std::nullopt;
  Stage stage(kernels::PointWork::kLogic, from, call.outputs[0].shape);
  stage.read_input(0, call, 0, from).args.option = 0b10;
  return Stages{{std::move(stage)}};
}

#if LAUNCHER_HAS_CUDA
PreparedOp cast_on_gpu(const OpCall& call, PrepareContext& context) {
  const std::optional<Stages> stages = truth_stages(call);
  return stages ? prepare_stages(*stages, DeviceKind::kCuda) : cuda::cast(call, context);
}
#endif

PreparedOp cast_on_cpu(const OpCall& call, PrepareContext& /*context*/) {
  if (const auto stages = truth_stages(call)) return prepare_stages(*stages, DeviceKind::kCpu);
  return on_cpu(with_type(std::get<TensorType>(call.inputs[0]).dtype,
                          [&]<typename From>(From) {
                            return with_type(call.outputs[0].dtype, []<typename To>(To) {
                              return UnaryLoop{cast_loop<From, To>};
                            });
                          }),
                call);
}

bool is_approximate(const OpCall& call) {
  const std::string form = field(call, "approximate", &Value::as_string).value_or("none");
  if (form != "none" && form != "tanh") {
    refuse(R"("approximate": expected "none" or "tanh", found {})", quote(form));
  }
  return form == "tanh";
}

Operation gelu_operation() {
  const Operation exact = unary_operation("gelu", unary_loop_for<kernels::Gelu>);
  const Operation rough = unary_operation("gelu_tanh", unary_loop_for<kernels::GeluTanh>);
  const auto either = [&](auto part) {
    return [first = exact.*part, second = rough.*part](const OpCall& call, auto&... rest) {
      return (is_approximate(call) ? second : first)(call, rest...);
    };
  };
  return {.name = "gelu",
          .fields = {"approximate"},
          .infer =
              [infer = exact.infer](const OpCall& call) {
                is_approximate(call);
                return infer(call);
              },
          .cpu = either(&Operation::cpu),
          .cuda = LAUNCHER_IF_CUDA(either(&Operation::cuda)),
          .pointwise = either(&Operation::pointwise)};
}

}  // namespace

std::vector<Operation> pointwise_operations() {
  std::vector<Operation> all{
      {"copy", {}, infer_copy, cast_on_cpu, LAUNCHER_IF_CUDA(cuda::cast), formula_of("cast")},
      {"cast",
       {"dtype"},
       infer_cast,
       cast_on_cpu,
       LAUNCHER_IF_CUDA(cast_on_gpu),
       formula_of("cast")}};
  kernels::for_each_op(kernels::PlainUnaryOps{}, [&]<typename Op>(Op) {
    if constexpr (!kernels::kSame<Op, kernels::Gelu> && !kernels::kSame<Op, kernels::GeluTanh>) {
      all.push_back(unary_operation(Op::kName, unary_loop_for<Op>));
    }
  });
  all.push_back(gelu_operation());
  kernels::for_each_op(kernels::BinaryOps{}, [&]<typename Op>(Op) {
    all.push_back(binary_operation(Op::kName, binary_loop_for<Op>));
  });
  return all;
}

}  // namespace launcher::ops
