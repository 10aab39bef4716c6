#include "graph/meaning.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "graph/refuse.hpp"
#include "graph/strides.hpp"
#include "launcher/text.hpp"

namespace launcher::graph {
namespace {

using means::Gather;
using means::Product;
using means::Reduction;
using means::View;

void require_output(Strided& output, const Shape& shape, std::string_view of) {
  complete_output(output);
  if (output.type.shape == shape) return;
  refuse("its {} gives {}, not {}", of, to_string(shape), to_string(output.type.shape));
}

void complete_each(means::Opaque& /*nothing*/) {}

void complete_each(Pointwise& formula) {
  if (formula.terms().empty()) refuse("its formula is empty");
}

void complete_each(Product& product) {
  complete(product.a);
  complete(product.b);
  const Shape& a = product.a.type.shape;
  const Shape& b = product.b.type.shape;
  if (a.size() < 2 || a.size() != b.size() || !std::equal(a.begin(), a.end() - 2, b.begin()) ||
      a.back() != b[b.size() - 2]) {
    refuse("its product cannot multiply {} by {}", to_string(a), to_string(b));
  }
  Shape shape = a;
  shape.back() = b.back();
  require_output(product.output, shape, "product");
  if (product.addend) broadcast(*product.addend, shape);
}

void complete_each(means::Convolution& convolution) {
  constexpr std::int64_t kMostPixels = 1 << 20;
  complete(convolution.input);
  complete(convolution.weights);
  Shape shape = convolution.input.type.shape;
  const Shape& weights = convolution.weights.type.shape;
  bool fits = shape.size() == 4 && weights.size() == 4 && weights[1] > 0 &&
              shape[1] >= weights[1] && shape[1] % weights[1] == 0 &&
              weights[0] % (shape[1] / weights[1]) == 0;
  for (std::size_t axis = 0; axis < 2 && fits; ++axis) {
    const auto [step, padding, dilation] =
        std::array{convolution.steps[axis], convolution.padding[axis], convolution.dilations[axis]};
    fits = std::min({step, padding + 1, dilation}) > 0 &&
           std::max({step, padding, dilation, weights[2 + axis]}) < kMostPixels;
    const std::int64_t room =
        fits ? shape[2 + axis] + (2 * padding) - ((weights[2 + axis] - 1) * dilation) - 1 : -1;
    fits = room >= 0;
    if (fits) shape[2 + axis] = (room / step) + 1;
  }
  if (!fits) {
    refuse("its convolution cannot apply {} to {}", to_string(weights),
           to_string(convolution.input.type.shape));
  }
  shape[1] = weights[0];
  require_output(convolution.output, shape, "convolution");
  if (convolution.bias) broadcast(*convolution.bias, shape);
}

void require_axes(const Shape& whole, const std::vector<std::size_t>& axes) {
  if (std::ranges::adjacent_find(axes, std::greater_equal()) != axes.end() ||
      (!axes.empty() && axes.back() >= whole.size())) {
    refuse("its reduction needs ascending axes of {}, not [{}]", to_string(whole),
           fmt::join(axes, ", "));
  }
}

void complete_each(means::Normalization& norm) {
  complete(norm.input);
  const Shape& whole = norm.input.type.shape;
  require_axes(whole, norm.axes);
  require_output(norm.output, whole, "normalization");
  if (norm.scale) broadcast(*norm.scale, whole);
  if (norm.shift) broadcast(*norm.shift, whole);
}

void complete_each(Reduction& reduction) {
  complete(reduction.input);
  const Shape& whole = reduction.input.type.shape;
  const std::vector<std::size_t>& axes = reduction.axes;
  require_axes(whole, axes);
  const bool keeps_axes =
      reduction.kind == Reduction::Kind::kSoftmax || reduction.kind == Reduction::Kind::kLogSoftmax;
  Shape shape;
  for (std::size_t d = 0; d < whole.size(); ++d) {
    if (keeps_axes || !std::ranges::binary_search(axes, d)) shape.push_back(whole[d]);
  }
  require_output(reduction.output, shape, "reduction");
}

void complete_each(View& view) {
  if (view.parts.empty()) refuse("its view has no parts");
  for (auto& [from, to] : view.parts) {
    complete(from);
    complete_output(to);
    if (from.type == to.type) continue;
    refuse("its view cannot show {} as {}", to_string(from.type), to_string(to.type));
  }
}

// The shape of the entries that the indices name.
Shape complete_entries(Strided& table, std::size_t axis, Strided& indices, std::string_view of) {
  complete(table);
  complete(indices);
  Shape shape = table.type.shape;
  if (axis >= shape.size())
    refuse("its {} needs an axis of {}, not {}", of, to_string(shape), axis);
  if (!is_integer(indices.type.dtype))
    refuse("its {} cannot index with {}", of, to_string(indices.type));
  shape.insert(shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(axis)),
               indices.type.shape.begin(), indices.type.shape.end());
  return shape;
}

void complete_each(Gather& gather) {
  require_output(gather.output,
                 complete_entries(gather.table, gather.axis, gather.indices, "gather"), "gather");
}

void complete_each(means::Scatter& scatter) {
  broadcast(scatter.values,
            complete_entries(scatter.table, scatter.axis, scatter.indices, "scatter"));
  complete_output(scatter.table);
}

template <typename Read, typename Write>
void for_each_array(const Meaning& meaning, const Read& read, const Write& write) {
  if (const auto* formula = std::get_if<Pointwise>(&meaning)) {
    write(formula->output());
    for (const Pointwise::Definition& term : formula->terms()) {
      if (const auto* input = std::get_if<Strided>(&term)) read(*input);
    }
  } else if (const auto* product = std::get_if<Product>(&meaning)) {
    write(product->output);
    read(product->a);
    read(product->b);
    if (product->addend) read(*product->addend);
  } else if (const auto* reduction = std::get_if<Reduction>(&meaning)) {
    write(reduction->output);
    read(reduction->input);
  } else if (const auto* convolution = std::get_if<means::Convolution>(&meaning)) {
    write(convolution->output);
    read(convolution->input);
    read(convolution->weights);
    if (convolution->bias) read(*convolution->bias);
  } else if (const auto* norm = std::get_if<means::Normalization>(&meaning)) {
    write(norm->output);
    read(norm->input);
    if (norm->scale) read(*norm->scale);
    if (norm->shift) read(*norm->shift);
  } else if (const auto* view = std::get_if<View>(&meaning)) {
    for (const View::Part& part : view->parts) {
      write(part.to);
      read(part.from);
    }
  } else if (const auto* gather = std::get_if<Gather>(&meaning)) {
    write(gather->output);
    read(gather->table);
    read(gather->indices);
  } else if (const auto* scatter = std::get_if<means::Scatter>(&meaning)) {
    write(scatter->table);
    read(scatter->values);
    read(scatter->indices);
  }
}

void check_array(const Structure& structure, const Strided& array, std::span<const BufferId> ids,
                 std::string_view what, std::string_view verb) {
  if (array.buffer >= ids.size()) {
    refuse("its {0} {1} the buffer at position {2}, but the task {1} only {3}", what, verb,
           array.buffer, ids.size());
  }
  if (array.type.elements() == 0) return;
  std::int64_t last = array.offset;
  for (std::size_t d = 0; d < array.strides.size(); ++d) {
    last += array.strides[d] * (array.type.shape[d] - 1);
  }
  const Buffer& buffer = structure.buffer(ids[array.buffer]);
  const std::size_t element_bytes = size_of(array.type.dtype);
  const std::size_t end_bytes = static_cast<std::size_t>(last + 1) * element_bytes;
  if (end_bytes > buffer.size_bytes) {
    refuse("its {} {} up to byte {} of {}, which has {}", what, verb, end_bytes,
           quote(structure.buffer_name(ids[array.buffer])), buffer.size_bytes);
  }
  if (buffer.offset_bytes % element_bytes != 0) {
    refuse("its {} {} {} as {}, for which it is not aligned", what, verb,
           quote(structure.buffer_name(ids[array.buffer])), to_string(array.type.dtype));
  }
}

Meaning ask(const Call& call) {
  const Operation& operation = *call.operation;
  try {
    std::optional<Pointwise> formula;
    if (operation.pointwise) formula = operation.pointwise(call.arguments);
    Meaning meaning;
    if (formula) {
      meaning = std::move(*formula);
    } else if (operation.meaning) {
      meaning = operation.meaning(call.arguments);
    }
    complete(meaning);
    return meaning;
  } catch (const Error&) {
    return {};
  }
}

}  // namespace

void complete(Meaning& meaning) {
  std::visit([](auto& each) { complete_each(each); }, meaning);
}

void check_within(const Structure& structure, const Task& task, const Meaning& meaning) {
  if (is_opaque(meaning)) return;
  const bool is_formula = std::holds_alternative<Pointwise>(meaning);
  const std::string_view what = is_formula ? "formula" : kind_of(meaning);
  if (task.kind != TaskKind::kDevice) refuse("a host task cannot have a {}", what);
  for_each_array(
      meaning,
      [&](const Strided& array) { check_array(structure, array, task.reads, what, "reads"); },
      [&](const Strided& array) { check_array(structure, array, task.writes, what, "writes"); });
}

bool may_have_meanings(const Structure& structure) {
  if (!structure.offers.empty()) return true;
  return !structure.meanings.empty() || std::ranges::any_of(structure.calls, [](const Call& call) {
    return call.operation->pointwise || call.operation->meaning;
  });
}

const Meaning& Meanings::operator[](std::size_t task) {
  const Task& asked = structure_.tasks[task];
  if (asked.meaning != kNone) return structure_.meanings[asked.meaning];
  if (asked.call == kNone) return opaque_;
  const auto [entry, is_new] = by_call_.try_emplace(asked.call);
  if (is_new) entry->second = ask(structure_.calls[asked.call]);
  try {
    check_within(structure_, asked, entry->second);
    return entry->second;
  } catch (const Error&) {
    return opaque_;
  }
}

}  // namespace launcher::graph

std::string_view launcher::kind_of(const Meaning& meaning) noexcept {
  constexpr std::array<std::string_view, std::variant_size_v<Meaning>> kNames{
      "opaque", "pointwise",     "product",     "reduction", "view",
      "gather", "normalization", "convolution", "scatter"};
  return kNames[meaning.index()];
}
