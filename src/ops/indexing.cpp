// The operations that take indices or give them: `take`, `put`, `argmax` and `argmin`.
#include "ops/builtins.hpp"
#include "ops/geometry.hpp"
#include "ops/points.hpp"

namespace launcher::ops {
namespace {

using kernels::PointWork;

// How many candidates one thread compares in a round of `argmax`.
constexpr std::int64_t kHeatSize = 16;

// The call's first input along its "axis". Without one it counts as flat, as in NumPy.
struct Indexed {
  TensorType array;
  std::optional<std::size_t> axis;
  AxisLayout layout;

  Indexed(std::string_view name, const OpCall& call) : array(buffer_input(name, call, 0)) {
    if (find(call.fields, "axis") != nullptr) axis = axis_of(call, array, 0);
    layout = axis ? axis_layout(array.shape, *axis)
                  : AxisLayout{.length = static_cast<std::int64_t>(array.elements())};
  }

  [[nodiscard]] Shape with_axis_as(const Shape& middle) const {
    if (!axis) return middle;
    Shape shape = array.shape;
    shape.insert(shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(*axis)), middle.begin(),
                 middle.end());
    return shape;
  }

  [[nodiscard]] Strided table() const {
    return {0, axis ? array : TensorType{{layout.length}, array.dtype}};
  }

  [[nodiscard]] Stage stage(PointWork work, Shape shape, std::int64_t picks) const {
    Stage made(work, array.dtype, std::move(shape));
    made.args.length = layout.length;
    made.args.picks = picks;
    made.args.inner = layout.inner;
    return made;
  }
};

const TensorType& indices_of(std::string_view name, const OpCall& call) {
  const TensorType& indices = buffer_input(name, call, 1);
  if (is_integer(indices.dtype) && indices.dtype != DType::kBool) return indices;
  refuse(R"({} needs indices of an integer type, not {}; convert them with "cast")", name,
         to_string(indices.dtype));
}

Stage indexing_stage(PointWork work, const OpCall& call, const Indexed& indexed, Shape shape) {
  const TensorType& indices = indices_of({}, call);
  Stage stage =
      indexed.stage(work, std::move(shape), static_cast<std::int64_t>(indices.elements()));
  stage.read(1, input_place(call, 1), indices.dtype).may_raise_alarm = true;
  return stage;
}

OpSignature infer_take(const OpCall& call) {
  require_inputs("take", call, 2, 2, "2 inputs: an array and indices");
  const Indexed indexed("take", call);
  TensorType out{indexed.with_axis_as(indices_of("take", call).shape), indexed.array.dtype};
  const std::size_t size_bytes = out.size_bytes();
  return memory_bound(std::move(out), size_bytes);
}

Stages take_stages(const OpCall& call) {
  const Indexed indexed("take", call);
  Stages stages{{indexing_stage(PointWork::kTake, call, indexed, call.outputs[0].shape)}};
  stages.all[0].read(0, input_place(call, 0), indexed.array.dtype);
  stages.spare_inputs(call);
  return stages;
}

Meaning take_meaning(const OpCall& call) {
  const Indexed indexed("take", call);
  return means::Gather{
      indexed.table(), indexed.axis.value_or(0), {1, indices_of({}, call)}, {0, call.outputs[0]}};
}

OpSignature infer_put(const OpCall& call) {
  require_inputs("put", call, 3, 3, "3 inputs: an array, indices and values");
  const Indexed indexed("put", call);
  const TensorType taken{indexed.with_axis_as(indices_of("put", call).shape), indexed.array.dtype};
  if (const auto* values = std::get_if<TensorType>(&call.inputs[2])) {
    require_same_dtype("put", indexed.array, *values);
    if (broadcast_shapes(values->shape, taken.shape) != taken.shape) {
      refuse("put cannot broadcast the values {} to {}, which its indices name",
             to_string(values->shape), to_string(taken.shape));
    }
  } else {
    require_operand(taken.dtype, number_of(call.inputs[2]));
  }
  return memory_bound(indexed.array, taken.size_bytes());
}

// Whether the output is the array, and surely no other input.
bool puts_in_place(const OpCall& call) {
  const auto could_be_output = [&](const OpCall::Input& input) {
    const auto* type = std::get_if<TensorType>(&input);
    return type != nullptr && type->size_bytes() == call.outputs[0].size_bytes();
  };
  return find(call.fields, "in_place") != nullptr && !could_be_output(call.inputs[1]) &&
         !could_be_output(call.inputs[2]);
}

Stages put_stages(const OpCall& call) {
  const Indexed indexed("put", call);
  const TensorType& indices = indices_of("put", call);
  Stages stages;
  if (!puts_in_place(call)) {
    stages.all.push_back(dense_copy(indexed.array, input_place(call, 0), Place::output()));
  }
  Stage put = indexing_stage(PointWork::kPut, call, indexed, indexed.with_axis_as(indices.shape));
  put.read_input(0, call, 2, indexed.array.dtype);
  // Of indices that are equal, the last wins, on a GPU too.
  if (indices.elements() > 1) {
    Stage claim = indexing_stage(PointWork::kClaim, call, indexed, indices.shape);
    claim.out =
        stages.reserve(static_cast<std::size_t>(indexed.layout.length) * sizeof(std::int64_t));
    stages.all.push_back(claim);
    claim.args.option = 1;
    stages.all.push_back(claim);
    put.read(2, claim.out, DType::kInt64);
  }
  stages.all.push_back(std::move(put));
  if (!puts_in_place(call)) stages.spare_inputs(call);
  return stages;
}

// Among several indices the last of equals must win, which takes more than one kernel.
Meaning put_meaning(const OpCall& call) {
  const Indexed indexed("put", call);
  const TensorType& indices = indices_of({}, call);
  const auto* values = std::get_if<TensorType>(&call.inputs[2]);
  if (values == nullptr || indices.elements() != 1 || !puts_in_place(call)) return {};
  return means::Scatter{{2, *values}, indexed.axis.value_or(0), {1, indices}, indexed.table()};
}

OpSignature infer_contest(std::string_view name, const OpCall& call) {
  const TensorType& in = only_input(name, call);
  const Indexed indexed(name, call);
  if (indexed.layout.length == 0) {
    refuse("{} of no elements has no value: the input is {}", name, to_string(in));
  }
  Shape kept;
  if (field(call, "keepdims", &Value::as_bool).value_or(false)) {
    kept.assign(indexed.axis ? 1 : in.shape.size(), 1);
  }
  return memory_bound({indexed.with_axis_as(kept), DType::kInt64}, in.size_bytes());
}

Stages contest_stages(PointWork work, const OpCall& call) {
  const Indexed indexed({}, call);
  const AxisLayout& layout = indexed.layout;
  Stages stages;
  Place earlier;
  for (std::int64_t left = layout.length; left > 1 || stages.all.empty();) {
    const std::int64_t heats = (left + kHeatSize - 1) / kHeatSize;
    Stage stage = indexed.stage(work, {layout.outer, heats, layout.inner}, heats);
    stage.read(0, input_place(call, 0), indexed.array.dtype).read(1, earlier, DType::kInt64);
    stage.args.option = std::exchange(left, heats);
    if (heats > 1) {
      earlier = stage.out =
          stages.reserve(static_cast<std::size_t>(stage.args.count) * sizeof(std::int64_t));
    }
    stages.all.push_back(std::move(stage));
  }
  return stages;
}

Operation contest(const char* name, PointWork work) {
  return staged({.name = name,
                 .fields = {"axis", "keepdims"},
                 .infer = [name](const OpCall& call) { return infer_contest(name, call); }},
                [work](const OpCall& call) { return contest_stages(work, call); });
}

}  // namespace

std::vector<Operation> indexing_operations() {
  return {staged({.name = "take", .fields = {"axis"}, .infer = infer_take, .meaning = take_meaning},
                 take_stages),
          staged({.name = "put", .fields = {"axis"}, .infer = infer_put, .meaning = put_meaning},
                 put_stages),
          contest("argmax", PointWork::kGreatest), contest("argmin", PointWork::kLeast)};
}

}  // namespace launcher::ops
