// The launches whose threads do not work together: pointwise, copies, contents and `delay`.
#include "ops/cuda/elementwise.hpp"

#include <algorithm>
#include <span>

#include "ops/alarm.hpp"
#include "ops/call.hpp"
#include "ops/cuda/prepare.hpp"

namespace launcher::ops::cuda {
namespace {

using kernels::Divisor;

PreparedOp map_elements(kernels::Kernel kernel, const OpCall& call) {
  const auto& in = std::get<TensorType>(call.inputs[0]);
  const auto count = static_cast<std::int64_t>(in.elements());
  const std::int64_t per_thread = std::min(pack_size(in.dtype), pack_size(call.outputs[0].dtype));
  return {
      [launch = Launch(kernel, divide_up(count, per_thread)), count](const TaskContext& context) {
        launch(context, kernels::UnaryArgs{context.in(0), context.out(), count});
      }};
}

bool is_flat(const BinaryLayout& layout) {
  const auto dense = [&](std::size_t side) {
    return layout.number_side == side || layout.row.stride[side] == 1;
  };
  return layout.outer.empty() && dense(0) && dense(1);
}

kernels::BroadcastArgs broadcast_args(const BinaryLayout& layout) {
  kernels::BroadcastArgs args{
      .row = {.count = layout.row.extent, .number = layout.number},
      .repeats = {layout.row.stride[0] == 0, layout.row.stride[1] == 0},
      .rows = layout.rows,
      .packs_per_row = Divisor::of(divide_up(layout.row.extent, pack_size(layout.dtype)))};
  for (const BinaryLayout::Dimension& dimension : layout.outer) {
    args.dimensions[args.rank++] = {Divisor::of(dimension.extent),
                                    {dimension.stride[0], dimension.stride[1]}};
  }
  return args;
}

// One launch that copies up to kCapacity blocks.
template <int kCapacity>
TaskFunction copy_together(DType dtype, std::span<const BlockCopy> blocks) {
  kernels::CopyArgs<kCapacity> args{};
  std::int64_t grid = 0;
  for (const BlockCopy& block : blocks) {
    const std::int64_t packs = divide_up(block.width, pack_size(dtype));
    args.parts[args.count++] = {.from_pitch = block.from_pitch,
                                .to_pitch = block.to_pitch,
                                .rows = block.rows,
                                .width = block.width,
                                .packs_per_row = Divisor::of(packs),
                                .first_block = grid};
    grid += divide_up(block.rows * packs, kernels::kBlockSize);
  }
  return [launch = Launch(kernels::copy_kernel(dtype, kCapacity == 1), grid * kernels::kBlockSize),
          args, size = static_cast<std::int64_t>(size_of(dtype)),
          own = std::vector(blocks.begin(), blocks.end())](const TaskContext& context) {
    kernels::CopyArgs<kCapacity> bound = args;
    kernels::CopyPart* part = std::begin(bound.parts);
    for (const BlockCopy& block : own) {
      part->from = context.in<std::byte>(block.input) + block.from_offset * size;
      part->to = context.out<std::byte>() + block.to_offset * size;
      ++part;
    }
    launch(context, bound);
  };
}

}  // namespace

BinaryLaunch::BinaryLaunch(std::string_view op, const BinaryLayout& layout)
    : flat_(is_flat(layout)),
      args_(broadcast_args(layout)),
      launch_(flat_ ? kernels::binary_kernel(op, layout.dtype)
                    : kernels::broadcast_kernel(op, layout.dtype),
              args_.rows * args_.packs_per_row.value) {}

void BinaryLaunch::operator()(const TaskContext& context, std::array<const void*, 2> in, void* out,
                              kernels::Alarm alarm) const {
  const kernels::BinaryArgs row{{in[0], in[1]}, out, args_.row.count, args_.row.number, alarm};
  if (flat_) {
    launch_(context, row);
    return;
  }
  kernels::BroadcastArgs bound = args_;
  bound.row = row;
  launch_(context, bound);
}

PreparedOp unary(std::string_view op, const OpCall& call) {
  return map_elements(kernels::unary_kernel(op, call.outputs[0].dtype), call);
}

PreparedOp cast(const OpCall& call, PrepareContext& /*context*/) {
  const DType from = std::get<TensorType>(call.inputs[0]).dtype;
  return map_elements(kernels::cast_kernel(from, call.outputs[0].dtype), call);
}

PreparedOp binary(std::string_view op, const OpCall& call) {
  const BinaryLayout layout = binary_layout(call.inputs[0], call.inputs[1], call.outputs[0]);
  return {[launch = BinaryLaunch(op, layout), layout,
           checks = graph::checks_divisor(op, call)](const TaskContext& context) {
    launch(context, layout.operands(context), context.out(),
           checks ? alarm_of(context) : kernels::Alarm{});
  }};
}

PreparedOp copy_blocks(DType dtype, const std::vector<BlockCopy>& blocks) {
  if (blocks.size() == 1) return {copy_together<1>(dtype, blocks)};
  std::vector<TaskFunction> launches;
  for (std::span rest(blocks); !rest.empty();) {
    const std::size_t count = std::min<std::size_t>(rest.size(), kernels::kMaxCopyParts);
    launches.push_back(copy_together<kernels::kMaxCopyParts>(dtype, rest.first(count)));
    rest = rest.subspan(count);
  }
  return {[launches = std::move(launches)](const TaskContext& context) {
    for (const TaskFunction& launch : launches) launch(context);
  }};
}

PreparedOp delay(std::chrono::nanoseconds duration) {
  const kernels::DelayArgs args{static_cast<std::uint64_t>(duration.count())};
  return {[launch = Launch(kernels::delay_kernel(), 1), args](const TaskContext& context) {
    launch(context.stream, args);
  }};
}

void enqueue_contents(const Contents& contents, const TensorType& type, void* address,
                      Stream stream) {
  const auto count = static_cast<std::int64_t>(type.elements());
  if (const auto* fill = std::get_if<Fill>(&contents)) {
    const Launch launch(kernels::fill_kernel(type.dtype), divide_up(count, pack_size(type.dtype)));
    launch(stream, kernels::FillArgs{address, count, bytes_of(type.dtype, fill->value)});
  } else {
    const auto& random = std::get<Random>(contents);
    const Launch launch(kernels::random_kernel(type.dtype), divide_up(count, 4));
    launch(stream, kernels::RandomArgs{address, count, random.seed, random.scale});
  }
}

}  // namespace launcher::ops::cuda
