// `layer_norm` and `rms_norm`.
#include <cmath>
#include <limits>

#include "kernels/dispatch.hpp"
#include "ops/builtins.hpp"
#include "ops/call.hpp"
#include "ops/cuda/prepare.hpp"
#include "ops/geometry.hpp"

namespace launcher::ops {
namespace {

using kernels::convert;

// PyTorch's.
double usual_eps(bool centers, DType dtype) {
  if (centers) return 1e-5;
  return dtype == DType::kFloat64 ? std::numeric_limits<double>::epsilon()
                                  : std::numeric_limits<float>::epsilon();
}

NormLayout checked_layout(std::string_view name, bool centers, const OpCall& call) {
  require_inputs(name, call, 1, 3, "1 input, then optionally a scale and a shift");
  const TensorType& in = buffer_input(name, call, 0);
  require_float(name, in);
  if (in.shape.empty()) refuse("{} needs an axis, but its input is {}", name, to_string(in));
  for (std::size_t i = 1; i < call.inputs.size(); ++i) {
    const TensorType& other = buffer_input(name, call, i);
    require_same_dtype(name, in, other);
    if (other.shape == Shape{in.shape.back()}) continue;
    refuse("{} needs a {} of shape [{}], not {}", name, i == 1 ? "scale" : "shift", in.shape.back(),
           to_string(other.shape));
  }
  const double eps = field(call, "eps", &Value::as_number).value_or(usual_eps(centers, in.dtype));
  if (std::isnan(eps) || eps < 0) refuse("\"eps\" cannot be {}", eps);
  return {in.dtype, axis_layout(in.shape, in.shape.size() - 1), eps, centers};
}

template <typename T>
void norm_loop(const NormLayout& layout, const std::array<const void*, 3>& in, void* out) {
  const std::int64_t length = layout.rows.length;
  const auto at = [](const void* array, std::int64_t i, double otherwise = 0) {
    return array != nullptr ? convert<double>(static_cast<const T*>(array)[i]) : otherwise;
  };
  for (std::int64_t row = 0; row < layout.rows.outer; ++row) {
    const T* from = static_cast<const T*>(in[0]) + row * length;
    double mean = 0;
    for (std::int64_t i = 0; layout.centers && i < length; ++i) mean += at(from, i);
    mean /= static_cast<double>(length);
    double squares = 0;
    for (std::int64_t i = 0; i < length; ++i)
      squares += (at(from, i) - mean) * (at(from, i) - mean);
    const double factor = 1 / std::sqrt(squares / static_cast<double>(length) + layout.eps);
    for (std::int64_t i = 0; i < length; ++i) {
      static_cast<T*>(out)[row * length + i] =
          convert<T>((at(from, i) - mean) * factor * at(in[1], i, 1) + at(in[2], i));
    }
  }
}

PreparedOp on_cpu(const NormLayout& layout) {
  const auto loop = kernels::with_float<decltype(&norm_loop<float>)>(
      layout.dtype, []<typename T>(T) { return &norm_loop<T>; });
  return {[=](const TaskContext& context) {
    context.stream.enqueue(
        [=, in = NormLayout::inputs(context), out = context.out()] { loop(layout, in, out); });
  }};
}

Meaning meaning_of(const NormLayout& layout, const OpCall& call) {
  const TensorType& type = call.outputs[0];
  means::Normalization norm{
      .axes = {type.shape.size() - 1}, .eps = layout.eps, .is_centered = layout.centers};
  norm.input.type = norm.output.type = type;
  const TensorType row{{type.shape.back()}, type.dtype};
  if (call.inputs.size() > 1) norm.scale = Strided{1, row};
  if (call.inputs.size() > 2) norm.shift = Strided{2, row};
  return norm;
}

Operation norm_operation(const char* name, bool centers) {
  return {.name = name,
          .fields = {"eps"},
          .infer =
              [=](const OpCall& call) {
                checked_layout(name, centers, call);
                const auto& in = std::get<TensorType>(call.inputs[0]);
                return memory_bound(in, in.size_bytes());
              },
          .cpu = [=](const OpCall& call,
                     PrepareContext&) { return on_cpu(checked_layout(name, centers, call)); },
          .cuda = LAUNCHER_IF_CUDA([=](const OpCall& call, PrepareContext&) {
            return cuda::norm(checked_layout(name, centers, call));
          }),
          .meaning =
              [=](const OpCall& call) {
                return meaning_of(checked_layout(name, centers, call), call);
              }};
}

}  // namespace

std::vector<Operation> norm_operations() {
  return {norm_operation("layer_norm", true), norm_operation("rms_norm", false)};
}

}  // namespace launcher::ops
