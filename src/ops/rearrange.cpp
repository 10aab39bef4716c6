// The operations that only move elements: `concat` and `slice`.
#include <cstring>

#include "ops/builtins.hpp"
#include "ops/call.hpp"
#include "ops/cuda/prepare.hpp"
#include "ops/geometry.hpp"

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

struct Slice {
  std::size_t axis;
  std::int64_t start;
  std::int64_t stop;
};

Slice slice_of(const OpCall& call, const TensorType& in) {
  const std::size_t axis = axis_of(call, in, 0);
  const std::int64_t extent = in.shape[axis];
  const std::int64_t start = field(call, "start", &Value::as_integer).value_or(0);
  const std::int64_t stop = field(call, "stop", &Value::as_integer).value_or(extent);
  const Slice slice{axis, start < 0 ? start + extent : start, stop < 0 ? stop + extent : stop};
  if (slice.start < 0 || slice.start > slice.stop || slice.stop > extent) {
    refuse("{} to {} is not a range within axis {} of {}", start, stop, axis, to_string(in));
  }
  return slice;
}

OpSignature infer_slice(const OpCall& call) {
  TensorType out = only_input("slice", call);
  const Slice slice = slice_of(call, out);
  out.shape[slice.axis] = slice.stop - slice.start;
  const std::size_t size_bytes = out.size_bytes();
  return memory_bound(std::move(out), size_bytes);
}

std::vector<BlockCopy> slice_blocks(const OpCall& call) {
  const auto& type = std::get<TensorType>(call.inputs[0]);
  const Slice slice = slice_of(call, type);
  const AxisLayout in = axis_layout(type.shape, slice.axis);
  const std::int64_t width = (slice.stop - slice.start) * in.inner;
  return {{.rows = in.outer,
           .width = width,
           .from_offset = slice.start * in.inner,
           .from_pitch = in.length * in.inner,
           .to_pitch = width}};
}

std::optional<Pointwise> slice_formula(const OpCall& call) {
  if (call.outputs[0].elements() == 0) return std::nullopt;
  const auto& type = std::get<TensorType>(call.inputs[0]);
  const Slice slice = slice_of(call, type);
  const Shape strides = dense_strides(type.shape);
  Pointwise formula({.type = call.outputs[0]});
  formula.read(
      {.type = call.outputs[0], .offset = slice.start * strides[slice.axis], .strides = strides});
  return formula;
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

Operation copying(Operation operation, std::vector<BlockCopy> (*blocks_of)(const OpCall&)) {
  operation.cpu = [=](const OpCall& call, PrepareContext&) {
    return on_cpu(call.outputs[0].dtype, blocks_of(call));
  };
  operation.cuda = LAUNCHER_IF_CUDA([=](const OpCall& call, PrepareContext&) {
    return cuda::copy_blocks(call.outputs[0].dtype, blocks_of(call));
  });
  return operation;
}

}  // namespace

std::vector<Operation> rearrange_operations() {
  return {copying({"concat", {"axis"}, infer_concat}, concat_blocks),
          copying({.name = "slice",
                   .fields = {"axis", "start", "stop"},
                   .infer = infer_slice,
                   .pointwise = slice_formula},
                  slice_blocks)};
}

}  // namespace launcher::ops
