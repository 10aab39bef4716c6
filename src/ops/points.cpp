#include "ops/points.hpp"

#include <algorithm>

#include "graph/strides.hpp"
#include "ops/alarm.hpp"
#include "ops/builtins.hpp"
#if LAUNCHER_HAS_CUDA
#include "ops/cuda/launch.hpp"
#endif

namespace launcher::ops {
namespace {

using kernels::PointArgs;
using Enqueue = std::function<void(const TaskContext&, const PointArgs&)>;

constexpr std::size_t kScratchAlignment = 256;

void* address_of(const Place& place, const TaskContext& context) {
  if (place.kind == Place::Kind::kNowhere) return nullptr;
  void* start = place.kind == Place::Kind::kScratch ? context.scratch : context.out();
  if (place.kind == Place::Kind::kInput)
    start = context.addresses[index_of(context.reads[place.input])];
  return static_cast<std::byte*>(start) + place.offset_bytes;
}

template <typename Point>
void each_point(const PointArgs& args) {
  for (std::int64_t point = 0; point < args.count; ++point) Point::at(args, point);
}

Enqueue enqueuer_of(const Stage& stage, [[maybe_unused]] DeviceKind device) {
#if LAUNCHER_HAS_CUDA
  if (device == DeviceKind::kCuda) {
    return cuda::Launch(kernels::point_kernel(stage.work, stage.dtype), stage.args.count);
  }
#endif
  const auto loop = kernels::with_point(stage.work, stage.dtype,
                                        []<typename Point>(Point) { return &each_point<Point>; });
  return [loop](const TaskContext& context, const PointArgs& args) {
    context.stream.enqueue([loop, args] { loop(args); });
  };
}

TaskFunction prepare_stage(const Stage& stage, DeviceKind device) {
  return [launch = enqueuer_of(stage, device), unbound = stage.finished_args(), in = stage.in,
          out = stage.out, has_alarm = stage.may_raise_alarm](const TaskContext& context) {
    PointArgs args = unbound;
    for (std::size_t k = 0; k < in.size(); ++k) args.in[k].address = address_of(in[k], context);
    args.out = address_of(out, context);
    if (has_alarm) args.alarm = alarm_of(context);
    launch(context, args);
  };
}

}  // namespace

Stage::Stage(kernels::PointWork what, DType element_type, Shape shape)
    : work(what), dtype(element_type), shape_(std::move(shape)) {
  args.count = static_cast<std::int64_t>(TensorType{shape_, DType::kUInt8}.elements());
  strides_.fill(Shape(shape_.size()));
}

Stage& Stage::read(std::size_t k, Place place, DType type, Shape strides) {
  in[k] = place;
  args.in[k].dtype = type;
  if (!strides.empty()) strides_[k] = std::move(strides);
  return *this;
}

Stage& Stage::read_input(std::size_t k, const OpCall& call, std::size_t input, DType number_type) {
  if (!std::holds_alternative<TensorType>(call.inputs[input])) {
    args.in[k].number = bytes_of(number_type, number_of(call.inputs[input]));
    return read(k, {}, number_type);
  }
  Strided array{.type = std::get<TensorType>(call.inputs[input])};
  graph::broadcast(array, shape_);
  return read(k, input_place(call, input), array.type.dtype, array.strides);
}

PointArgs Stage::finished_args() const {
  PointArgs result = args;
  for (std::size_t d = shape_.size(); d-- > 0;) {
    if (shape_[d] == 1) continue;
    const int last = result.rank - 1;
    bool continues = last >= 0;
    for (std::size_t k = 0; continues && k < strides_.size(); ++k) {
      continues = strides_[k][d] == result.in[k].strides[last] * result.extents[last];
    }
    if (continues) {
      result.extents[last] *= shape_[d];
      continue;
    }
    for (std::size_t k = 0; k < strides_.size(); ++k) {
      result.in[k].strides[result.rank] = strides_[k][d];
    }
    result.extents[result.rank++] = shape_[d];
  }
  return result;
}

Place input_place(const OpCall& call, std::size_t input) {
  const auto buffers_before = std::ranges::count_if(
      std::span(call.inputs).first(input),
      [](const OpCall::Input& any) { return std::holds_alternative<TensorType>(any); });
  return {Place::Kind::kInput, static_cast<std::size_t>(buffers_before)};
}

Stage dense_copy(const TensorType& type, Place from, Place to) {
  Stage copy(kernels::PointWork::kCopy, type.dtype, {static_cast<std::int64_t>(type.elements())});
  copy.read(0, from, type.dtype, {1}).out = to;
  return copy;
}

Place Stages::reserve(std::size_t size_bytes) {
  const Place place = Place::scratch(scratch_bytes);
  scratch_bytes += (size_bytes + kScratchAlignment - 1) / kScratchAlignment * kScratchAlignment;
  return place;
}

void Stages::spare_inputs(const OpCall& call) {
  if (find(call.fields, "in_place") == nullptr) return;
  const Place result = reserve(call.outputs[0].size_bytes());
  for (Stage& stage : all) {
    if (stage.out.kind == Place::Kind::kOutput) stage.out = result;
  }
  all.push_back(dense_copy(call.outputs[0], result, Place::output()));
}

PreparedOp prepare_stages(const Stages& stages, DeviceKind device) {
  std::vector<TaskFunction> launches;
  for (const Stage& stage : stages.all) {
    if (stage.args.count != 0) launches.push_back(prepare_stage(stage, device));
  }
  return {[launches = std::move(launches)](const TaskContext& context) {
            for (const TaskFunction& launch : launches) launch(context);
          },
          stages.scratch_bytes};
}

Operation staged(Operation operation, std::function<Stages(const OpCall&)> stages_of) {
  return on_both(std::move(operation),
                 [stages_of = std::move(stages_of)](const OpCall& call, DeviceKind device) {
                   return prepare_stages(stages_of(call), device);
                 });
}

}  // namespace launcher::ops
