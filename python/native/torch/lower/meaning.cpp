#include "torch/lower/meaning.hpp"

#include <c10/core/WrapDimMinimal.h>

#include <algorithm>
#include <array>
#include <numeric>

#include "torch/lower/formulas.hpp"
#include "torch/lower/precision.hpp"

namespace launcher::pytorch {
namespace {

using Reduce = means::Reduction::Kind;

constexpr std::array<std::pair<at::ScalarType, DType>, 7> kTypes{{{at::kFloat, DType::kFloat32},
                                                                  {at::kHalf, DType::kFloat16},
                                                                  {at::kBFloat16, DType::kBFloat16},
                                                                  {at::kDouble, DType::kFloat64},
                                                                  {at::kLong, DType::kInt64},
                                                                  {at::kInt, DType::kInt32},
                                                                  {at::kByte, DType::kUInt8}}};

// A step whose tensors the launcher can all describe.
struct Call {
  const Step& step;
  const Stack& arguments;
  /// Every tensor among the arguments, in order, with lists spread out.
  std::vector<Strided> in;
  Strided out;
  c10::Device device = c10::kCPU;

  /// For an optional tensor.
  [[nodiscard]] bool is_given(std::size_t argument) const {
    return step.view_at(static_cast<std::int32_t>(argument)) != nullptr;
  }
};

std::size_t axis_of(std::int64_t dim, const Strided& array) {
  return static_cast<std::size_t>(c10::maybe_wrap_dim(dim, std::ssize(array.type.shape)));
}

std::optional<Strided> array_of(const View& view, const Slot& slot, std::size_t position,
                                std::int64_t skipped_bytes) {
  const Layout& layout = view.layout;
  const auto* type = std::ranges::find(kTypes, layout.dtype, &decltype(kTypes)::value_type::first);
  if (type == kTypes.end() || layout.is_negated || layout.count() == 0 ||
      layout.sizes.size() > kMaxDimensions || slot.offset_bytes % layout.element_bytes() != 0) {
    return std::nullopt;
  }
  return Strided{position,
                 TensorType{Shape(layout.sizes.begin(), layout.sizes.end()), type->second},
                 layout.offset - (skipped_bytes / layout.element_bytes()),
                 Shape(layout.strides.begin(), layout.strides.end())};
}

std::optional<Call> describe(const Step& step, const Trace& trace) {
  // A tensor that is still among the arguments is a number, and lies in no buffer.
  bool has_literal = false;
  for_each_tensor(step.arguments, [&](const at::Tensor&, Position) { has_literal = true; });
  const bool is_in_place = step.op->name.ends_with('_');
  const bool has_product = step.products.size() == 1 && step.products[0].position == 0;
  if (has_literal || (is_in_place ? step.view_at(0) == nullptr : !has_product)) return {};
  const View& result = is_in_place ? *step.view_at(0) : step.products[0].view;
  if (overlaps_itself(result.layout)) return {};
  std::optional<Strided> out = array_of(result, trace.slots[result.slot], 0, 0);
  if (!out || step.writes != Slots{result.slot}) return {};

  Call call{step, step.arguments, {}, std::move(*out)};
  for (const Operand& operand : step.views) {
    const std::size_t slot = operand.view.slot;
    const auto extent = std::ranges::find(step.extents, slot, &Extent::slot);
    if (extent == step.extents.end()) return {};
    std::optional<Strided> in =
        array_of(operand.view, trace.slots[slot],
                 static_cast<std::size_t>(extent - step.extents.begin()), extent->offset_bytes);
    if (!in) return {};
    call.in.push_back(std::move(*in));
  }
  return call;
}

// Its last two tensors are the factors. With a third, `beta` and `alpha` follow them.
Meaning product(Call& call) {
  const std::size_t first = call.in.size() - 2;
  means::Product meaning{std::move(call.in[first]), std::move(call.in[first + 1]),
                         std::move(call.out)};
  meaning.may_use_tf32 =
      !call.step.state.no_tf32 && allows_tf32_products() && meaning.b.type.shape.size() != 1;
  if (meaning.b.type.shape.size() == 1) {
    for (Strided* column : {&meaning.b, &meaning.output}) {
      column->type.shape.push_back(1);
      column->strides.push_back(0);
    }
  }
  if (first == 0) return meaning;
  const at::Scalar beta = call.arguments[3].toScalar();
  const at::Scalar alpha = call.arguments[4].toScalar();
  // PyTorch truncates the factors of integers, and does not look at what is multiplied by 0.
  if (is_integer(meaning.a.type.dtype) || beta.isComplex() || alpha.isComplex() ||
      alpha.toDouble() == 0) {
    return {};
  }
  meaning.scale = alpha.toDouble();
  if (beta.toDouble() == 0) return meaning;
  meaning.addend = std::move(call.in[0]);
  meaning.addend_scale = beta.toDouble();
  return meaning;
}

// One of a line is one of an image that has a single row.
Meaning convolution(Call& call) {
  const std::size_t dimensions = call.in[0].type.shape.size();
  if (call.arguments[6].toBool() || dimensions > 4) return {};
  const auto pair = [&](std::size_t argument, std::int64_t for_a_line) {
    const std::vector<std::int64_t> given = call.arguments[argument].toIntVector();
    return std::array{dimensions == 4 ? given.front() : for_a_line, given.back()};
  };
  const auto as_image = [&](Strided array) {
    if (dimensions == 4) return array;
    array.type.shape.insert(array.type.shape.begin() + 2, 1);
    array.strides.insert(array.strides.begin() + 2, 0);
    return array;
  };
  means::Convolution meaning{as_image(call.in[0]), as_image(call.in[1]),
                             as_image(call.out),   std::nullopt,
                             pair(3, 1),           pair(4, 0),
                             pair(5, 1),           convolves_in_tf32(call.step, call.device)};
  if (call.is_given(2)) {
    Strided& bias = meaning.bias.emplace(call.in[2]);
    bias.type.shape.resize(3, 1);
    bias.strides.resize(3);
  }
  return meaning;
}

// Its second argument, if that is a list with anything in it, gives the axes.
template <Reduce kKind>
Meaning reduction(Call& call) {
  const TensorType& type = call.in[0].type;
  if (type.shape.empty() || type.dtype != call.out.type.dtype) return {};
  std::vector<std::size_t> axes;
  if (call.arguments.size() > 1 && call.arguments[1].isList()) {
    for (const c10::IValue& dim : call.arguments[1].toListRef()) {
      axes.push_back(axis_of(dim.toInt(), call.in[0]));
    }
    std::ranges::sort(axes);
  }
  if (axes.empty()) {
    axes.resize(type.shape.size());
    std::iota(axes.begin(), axes.end(), 0);
  }
  const bool keeps_dims = call.out.type.shape.size() == type.shape.size();
  for (std::size_t i = keeps_dims ? axes.size() : 0; i-- > 0;) {
    for (Shape* list : {&call.out.type.shape, &call.out.strides}) {
      list->erase(list->begin() + static_cast<std::ptrdiff_t>(axes[i]));
    }
  }
  return means::Reduction{kKind, std::move(call.in[0]), std::move(axes), std::move(call.out)};
}

template <Reduce kKind>
Meaning softmax(Call& call) {
  if (call.in[0].type.shape.empty()) return {};
  const std::size_t axis = axis_of(call.arguments[1].toInt(), call.in[0]);
  return means::Reduction{kKind, std::move(call.in[0]), {axis}, std::move(call.out)};
}

// The tensors among a norm's arguments follow its input in `call.in`.
std::optional<Strided> optional_tensor(Call& call, std::size_t argument, std::size_t& next) {
  return call.is_given(argument) ? std::optional(std::move(call.in.at(next++))) : std::nullopt;
}

template <bool kIsCentered>
Meaning layer_norm(Call& call) {
  const std::size_t dimensions = call.in[0].type.shape.size();
  std::vector<std::size_t> axes(call.arguments[1].toListRef().size());
  std::iota(axes.begin(), axes.end(), dimensions - axes.size());
  const c10::IValue& eps = call.arguments.back();
  if (!eps.isDouble()) return {};
  std::size_t next = 1;
  means::Normalization norm{std::move(call.in[0]), std::move(axes), std::move(call.out),
                            eps.toDouble(),        kIsCentered,     optional_tensor(call, 2, next)};
  if (kIsCentered) norm.shift = optional_tensor(call, 3, next);
  return norm;
}

// The channels are split into groups and their members.
Meaning group_norm(Call& call) {
  const std::size_t dimensions = call.in[0].type.shape.size();
  const std::int64_t groups = call.arguments[6].toInt();
  if (dimensions == kMaxDimensions) return {};
  const auto split = [&](Strided array, std::ptrdiff_t axis) {
    Shape& shape = array.type.shape;
    shape.insert(shape.begin() + axis, groups);
    shape[axis + 1] /= groups;
    array.strides.insert(array.strides.begin() + axis, array.strides[axis] * shape[axis + 1]);
    shape.resize(dimensions + axis, 1);
    array.strides.resize(shape.size());
    return array;
  };
  std::vector<std::size_t> axes(dimensions - 1);
  std::iota(axes.begin(), axes.end(), 2);
  means::Normalization norm{split(call.in[0], 1), std::move(axes), split(call.out, 1),
                            call.arguments[7].toDouble()};
  std::size_t next = 1;
  if (const auto scale = optional_tensor(call, 1, next)) norm.scale = split(*scale, 0);
  if (const auto shift = optional_tensor(call, 2, next)) norm.shift = split(*shift, 0);
  return norm;
}

Meaning embedding(Call& call) {
  return means::Gather{std::move(call.in[0]), 0, std::move(call.in[1]), std::move(call.out)};
}

Meaning index_select(Call& call) {
  if (call.in[0].type.shape.empty() || call.in[1].type.shape.size() != 1) return {};
  const std::size_t axis = axis_of(call.arguments[1].toInt(), call.in[0]);
  return means::Gather{std::move(call.in[0]), axis, std::move(call.in[1]), std::move(call.out)};
}

Meaning index_copy(Call& call) {
  const std::size_t dimensions = call.out.type.shape.size();
  if (dimensions == 0 || call.in[1].type.shape.size() != 1 ||
      call.in[2].type.shape.size() != dimensions) {
    return {};
  }
  const std::size_t axis = axis_of(call.arguments[1].toInt(), call.out);
  return means::Scatter{std::move(call.in[2]), axis, std::move(call.in[1]), std::move(call.out)};
}

Meaning concatenation(Call& call) {
  const std::size_t axis = axis_of(call.arguments[1].toInt(), call.out);
  means::View view;
  Strided to = call.out;
  for (Strided& from : call.in) {
    if (from.type.dtype != to.type.dtype) return {};
    to.type.shape = from.type.shape;
    view.parts.push_back({std::move(from), to});
    to.offset += to.type.shape[axis] * to.strides[axis];
  }
  return view;
}

struct Reader {
  std::string_view name;
  std::string_view overload;
  Meaning (*describe)(Call&);
};

constexpr std::array kReaders{Reader{"mm", "", product},
                              Reader{"bmm", "", product},
                              Reader{"mv", "", product},
                              Reader{"addmm", "", product},
                              Reader{"baddbmm", "", product},
                              Reader{"convolution", "", convolution},
                              Reader{"sum", "", reduction<Reduce::kSum>},
                              Reader{"sum", "dim_IntList", reduction<Reduce::kSum>},
                              Reader{"mean", "", reduction<Reduce::kMean>},
                              Reader{"mean", "dim", reduction<Reduce::kMean>},
                              Reader{"max", "", reduction<Reduce::kMax>},
                              Reader{"amax", "", reduction<Reduce::kMax>},
                              Reader{"min", "", reduction<Reduce::kMin>},
                              Reader{"amin", "", reduction<Reduce::kMin>},
                              Reader{"_softmax", "", softmax<Reduce::kSoftmax>},
                              Reader{"_log_softmax", "", softmax<Reduce::kLogSoftmax>},
                              Reader{"native_layer_norm", "", layer_norm<true>},
                              Reader{"_fused_rms_norm", "", layer_norm<false>},
                              Reader{"native_group_norm", "", group_norm},
                              Reader{"embedding", "", embedding},
                              Reader{"index_select", "", index_select},
                              Reader{"index_copy_", "", index_copy},
                              Reader{"cat", "", concatenation}};

}  // namespace

Meaning meaning_of(const Step& step, const Trace& trace, c10::Device device) {
  // On the CPU, only PyTorch's own kernel raises PyTorch's error for an index.
  if (step.formula || step.may_fail || step.kind != StepKind::kDevice) return {};
  const auto* reader = std::ranges::find_if(kReaders, [&](const Reader& each) {
    return each.name == step.op->name && each.overload == step.op->overload;
  });
  if (reader == kReaders.end()) return {};
  std::optional<Call> call = describe(step, trace);
  if (!call) return {};
  call->device = device;
  return reader->describe(*call);
}

}  // namespace launcher::pytorch
