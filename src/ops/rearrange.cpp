// The operations that only move elements: `concat`, `slice`, `reshape` and `transpose`.
#include <algorithm>
#include <cstring>
#include <numeric>

#include "ops/builtins.hpp"
#include "ops/call.hpp"
#include "ops/cuda/prepare.hpp"
#include "ops/geometry.hpp"
#include "ops/points.hpp"

namespace launcher::ops {
namespace {

OpSignature infer_concat(const OpCall& call) {
  require_inputs("concat", call, 1, SIZE_MAX, "1 input or more");
  const TensorType& first = buffer_input("concat", call, 0);
  const std::size_t axis = axis_of(call, first, 0);
  TensorType out = first;
  for (std::size_t i = 1; i < call.inputs.size(); ++i) {
    const TensorType& next = buffer_input("concat", call, i);
    require_same_dtype("concat", first, next);
    Shape rest = next.shape;
    if (axis < rest.size()) rest[axis] = first.shape[axis];
    if (rest != first.shape) {
      refuse("concat cannot join {} and {} along axis {}", to_string(first.shape),
             to_string(next.shape), axis);
    }
    if (__builtin_add_overflow(out.shape[axis], next.shape[axis], &out.shape[axis])) {
      refuse("concat makes axis {} too long", axis);
    }
  }
  const std::size_t size_bytes = out.size_bytes();
  return memory_bound(std::move(out), size_bytes);
}

std::vector<BlockCopy> concat_blocks(const OpCall& call) {
  const std::size_t axis = axis_of(call, call.outputs[0], 0);
  const AxisLayout out = axis_layout(call.outputs[0].shape, axis);
  std::vector<BlockCopy> blocks;
  std::int64_t offset = 0;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const std::int64_t width = std::get<TensorType>(call.inputs[i]).shape[axis] * out.inner;
    if (width == 0) continue;
    blocks.push_back({.input = i,
                      .rows = out.outer,
                      .width = width,
                      .from_pitch = width,
                      .to_offset = offset,
                      .to_pitch = out.length * out.inner});
    offset += width;
  }
  return blocks;
}

Meaning concat_meaning(const OpCall& call) {
  const TensorType& out = call.outputs[0];
  if (out.elements() == 0) return {};
  const std::size_t axis = axis_of(call, out, 0);
  const Shape strides = dense_strides(out.shape);
  means::View view;
  std::int64_t start = 0;
  for (std::size_t i = 0; i < call.inputs.size(); ++i) {
    const auto& part = std::get<TensorType>(call.inputs[i]);
    view.parts.push_back({{i, part}, {0, part, start * strides[axis], strides}});
    start += part.shape[axis];
  }
  return view;
}

// The output's elements in the input. A stride may be negative.
struct Selection {
  TensorType type;
  std::int64_t offset = 0;
  Shape strides;
};

struct Slice {
  std::size_t axis;
  std::int64_t start;
  std::int64_t count;
  std::int64_t step;
};

Slice slice_of(const OpCall& call) {
  const TensorType& in = only_input("slice", call);
  const std::size_t axis = axis_of(call, in, 0);
  const std::int64_t extent = in.shape[axis];
  const std::int64_t step = field(call, "step", &Value::as_integer).value_or(1);
  if (step == 0) refuse("\"step\" cannot be 0");
  const std::optional<std::int64_t> start = field(call, "start", &Value::as_integer);
  const std::optional<std::int64_t> stop = field(call, "stop", &Value::as_integer);
  const auto place = [&](std::optional<std::int64_t> given, std::int64_t otherwise) {
    if (!given) return otherwise;
    return *given < 0 ? *given + extent : *given;
  };
  // Backwards, the range runs from the last element to before the first.
  const std::int64_t low = step > 0 ? place(start, 0) : place(stop, -1);
  const std::int64_t high = step > 0 ? place(stop, extent) : place(start, extent - 1);
  const std::int64_t shift = step > 0 ? 0 : 1;
  if (low < -shift || low > high || high > extent - shift) {
    refuse("{} to {} is not a range within axis {} of {}", start.value_or(step > 0 ? low : high),
           stop.value_or(step > 0 ? high : low), axis, to_string(in));
  }
  const std::int64_t count = low == high ? 0 : std::abs((high - low - 1) / step) + 1;
  return {axis, step > 0 ? low : high, count, count > 1 ? step : 1};
}

Selection select_slice(const OpCall& call) {
  const Slice slice = slice_of(call);
  const auto& in = std::get<TensorType>(call.inputs[0]);
  Selection selection{in, 0, dense_strides(in.shape)};
  selection.type.shape[slice.axis] = slice.count;
  selection.offset = slice.start * selection.strides[slice.axis];
  selection.strides[slice.axis] *= slice.step;
  return selection;
}

std::optional<std::vector<BlockCopy>> slice_blocks(const OpCall& call) {
  const Slice slice = slice_of(call);
  if (slice.step != 1) return std::nullopt;
  const AxisLayout in = axis_layout(std::get<TensorType>(call.inputs[0]).shape, slice.axis);
  const std::int64_t width = slice.count * in.inner;
  return std::vector<BlockCopy>{{.rows = in.outer,
                                 .width = width,
                                 .from_offset = slice.start * in.inner,
                                 .from_pitch = in.length * in.inner,
                                 .to_pitch = width}};
}

Selection select_reshape(const OpCall& call) {
  const TensorType& in = only_input("reshape", call);
  const std::optional<Shape> given = integers_field(call, "shape");
  if (!given) refuse("reshape needs a \"shape\"");
  if (std::ranges::count(*given, -1) > 1) refuse("\"shape\" may hold only one -1");
  TensorType out{*given, in.dtype};
  const auto unknown = std::ranges::find(out.shape, -1);
  bool is_clear = true;
  if (unknown != out.shape.end()) {
    *unknown = 1;
    const std::size_t known = out.elements();
    is_clear = known != 0;
    if (is_clear) *unknown = static_cast<std::int64_t>(in.elements() / known);
  }
  if (!is_clear || out.elements() != in.elements()) {
    refuse("cannot reshape {} to {}", to_string(in), to_string(*given));
  }
  return {out, 0, dense_strides(out.shape)};
}

std::optional<std::vector<BlockCopy>> reshape_blocks(const OpCall& call) {
  return std::vector<BlockCopy>{
      {.rows = 1, .width = static_cast<std::int64_t>(call.outputs[0].elements())}};
}

Selection select_transpose(const OpCall& call) {
  const TensorType& in = only_input("transpose", call);
  std::vector<std::size_t> reversed(in.shape.size());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  const std::vector<std::size_t> axes = axes_field(call, "axes", in).value_or(reversed);
  if (axes.size() != in.shape.size()) {
    refuse("\"axes\" must name each of the {} axes of {}, not {}", in.shape.size(), to_string(in),
           axes.size());
  }
  const Shape dense = dense_strides(in.shape);
  Selection selection{{{}, in.dtype}};
  for (const std::size_t axis : axes) {
    selection.type.shape.push_back(in.shape[axis]);
    selection.strides.push_back(dense[axis]);
  }
  return selection;
}

Stages stages_of(const Selection& selection, const OpCall& call) {
  const DType dtype = selection.type.dtype;
  Place from = input_place(call, 0);
  from.offset_bytes = static_cast<std::size_t>(selection.offset) * size_of(dtype);
  Stages stages{{Stage(kernels::PointWork::kCopy, dtype, selection.type.shape)}};
  stages.all[0].read(0, from, dtype, selection.strides);
  stages.spare_inputs(call);
  return stages;
}

PreparedOp on_cpu(DType dtype, std::vector<BlockCopy> blocks) {
  const auto size = static_cast<std::int64_t>(size_of(dtype));
  return {[size, blocks = std::move(blocks)](const TaskContext& context) {
    for (const BlockCopy& block : blocks) {
      context.stream.enqueue(
          [size, block, from = context.in<std::byte>(block.input), to = context.out<std::byte>()] {
            for (std::int64_t row = 0; row < block.rows; ++row) {
              std::memmove(to + (block.to_offset + row * block.to_pitch) * size,
                           from + (block.from_offset + row * block.from_pitch) * size,
                           static_cast<std::size_t>(block.width * size));
            }
          });
    }
  }};
}

PreparedOp copy_blocks(const OpCall& call, std::vector<BlockCopy> blocks,
                       [[maybe_unused]] DeviceKind device) {
#if LAUNCHER_HAS_CUDA
  if (device == DeviceKind::kCuda) return cuda::copy_blocks(call.outputs[0].dtype, blocks);
#endif
  return on_cpu(call.outputs[0].dtype, std::move(blocks));
}

// `blocks_of` may be null, or give nothing, where elements do not move in runs.
Operation selecting(const char* name, std::vector<std::string> fields,
                    Selection (*select)(const OpCall&),
                    std::optional<std::vector<BlockCopy>> (*blocks_of)(const OpCall&)) {
  const auto infer = [=](const OpCall& call) {
    const TensorType out = select(call).type;
    return memory_bound(out, out.size_bytes());
  };
  const auto meaning = [=](const OpCall& call) -> Meaning {
    const auto [type, offset, strides] = select(call);
    if (type.elements() == 0 || std::ranges::any_of(strides, [](auto step) { return step < 0; })) {
      return {};
    }
    return means::View{{{{0, type, offset, strides}, {.type = type}}}};
  };
  return on_both({.name = name, .fields = std::move(fields), .infer = infer, .meaning = meaning},
                 [=](const OpCall& call, DeviceKind device) {
                   auto blocks = blocks_of != nullptr ? blocks_of(call) : std::nullopt;
                   return blocks ? copy_blocks(call, std::move(*blocks), device)
                                 : prepare_stages(stages_of(select(call), call), device);
                 });
}

}  // namespace

std::vector<Operation> rearrange_operations() {
  return {
      on_both(
          {.name = "concat", .fields = {"axis"}, .infer = infer_concat, .meaning = concat_meaning},
          [](const OpCall& call, DeviceKind device) {
            return copy_blocks(call, concat_blocks(call), device);
          }),
      selecting("slice", {"axis", "start", "stop", "step"}, select_slice, slice_blocks),
      selecting("reshape", {"shape"}, select_reshape, reshape_blocks),
      selecting("transpose", {"axes"}, select_transpose, nullptr)};
}

}  // namespace launcher::ops
