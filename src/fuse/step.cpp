#include "fuse/step.hpp"

#include <algorithm>
#include <numeric>

namespace launcher::fuse {
namespace {

Access access_to(const Strided& array, const graph::Buffer& buffer) {
  const auto start = static_cast<std::int64_t>(buffer.offset_bytes / size_of(array.type.dtype));
  Access access{buffer.root, array.type.dtype, start + array.offset};
  std::ranges::copy(array.strides, access.strides.begin());
  return access;
}

// Keeps the listed dimensions, in that order.
void select(Walk& walk, const std::vector<std::size_t>& dimensions) {
  Shape shape(dimensions.size());
  std::ranges::transform(dimensions, shape.begin(), [&](std::size_t d) { return walk.shape[d]; });
  walk.shape = std::move(shape);
  for (Access& access : walk.accesses) {
    Strides strides{};
    std::ranges::transform(dimensions, strides.begin(),
                           [&](std::size_t d) { return access.strides[d]; });
    access.strides = strides;
  }
}

// An operation's formula is checked only here. One that is wrong leaves its task unfused.
std::shared_ptr<const Pointwise> formula_of(const graph::Call& call) {
  if (!call.operation->pointwise) return nullptr;
  try {
    std::optional<Pointwise> formula = call.operation->pointwise(call.arguments);
    return formula ? std::make_shared<const Pointwise>(std::move(*formula)) : nullptr;
  } catch (const Error&) {
    return nullptr;
  }
}

// A fused kernel has no way to fail, so it leaves such a division to the task's own function.
bool may_divide_by_zero(const Pointwise::Definition& term) {
  const auto* applied = std::get_if<Pointwise::Applied>(&term);
  if (applied == nullptr || applied->op != "div" || !is_integer(applied->dtype)) return false;
  const auto& divisor = applied->arguments.back().value;
  if (const auto* whole = std::get_if<std::int64_t>(&divisor)) return *whole == 0;
  const auto* real = std::get_if<double>(&divisor);
  return real == nullptr || *real == 0;
}

bool can_fuse(const graph::Structure& structure, const graph::Task& task,
              const Pointwise& formula) {
  const auto on_device = [&](BufferId id) {
    return structure.buffer(id).memory == Memory::kDevice;
  };
  if (task.notify || formula.output().type.elements() == 0 ||
      std::ranges::any_of(formula.terms(), may_divide_by_zero) ||
      !std::ranges::all_of(task.reads, on_device) || !std::ranges::all_of(task.writes, on_device)) {
    return false;
  }
  try {
    graph::check_formula(structure, task, formula);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

Extent extent_of(const Access& access, const Shape& shape) {
  std::int64_t last = access.offset;
  for (std::size_t d = 0; d < shape.size(); ++d) last += access.strides[d] * (shape[d] - 1);
  const std::size_t element_bytes = size_of(access.dtype);
  return {access.root, static_cast<std::size_t>(access.offset) * element_bytes,
          static_cast<std::size_t>(last + 1) * element_bytes};
}

Extent extent_of(const graph::Buffer& buffer) {
  return {buffer.root, buffer.offset_bytes, buffer.offset_bytes + buffer.size_bytes};
}

void Walk::sort() {
  std::vector<std::size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](std::size_t d) { return shape[d] == 1; });
  std::ranges::sort(order, std::greater(), [&](std::size_t d) { return accesses[0].strides[d]; });
  select(*this, order);
}

void Walk::coalesce() {
  std::vector<std::size_t> kept;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    const auto continues = [&](const Access& access) {
      return access.strides[d - 1] == access.strides[d] * shape[d];
    };
    if (d > 0 && std::ranges::all_of(accesses, continues)) {
      shape[d] *= shape[d - 1];
      kept.pop_back();
    }
    kept.push_back(d);
  }
  select(*this, kept);
}

Step::Step(const graph::Structure& structure, const graph::Task& task,
           std::shared_ptr<const Pointwise> formula)
    : formula_(std::move(formula)),
      points_(static_cast<std::int64_t>(formula_->output().type.elements())) {
  const Strided& out = formula_->output();
  coalesced_ = {out.type.shape, {access_to(out, structure.buffer(task.writes[out.buffer]))}};
  for (const Pointwise::Definition& term : formula_->terms()) {
    if (const auto* in = std::get_if<Strided>(&term)) {
      coalesced_.accesses.push_back(access_to(*in, structure.buffer(task.reads[in->buffer])));
    }
  }
  coalesced_.sort();
  output_ = {coalesced_.shape, {coalesced_.accesses[0]}};
  written_ = extent_of(output_.accesses[0], output_.shape);
  coalesced_.coalesce();
}

bool Step::overwrites(const Step& other) const {
  const std::size_t size_bytes =
      static_cast<std::size_t>(points_) * size_of(output_.accesses[0].dtype);
  if (written_.end - written_.begin == size_bytes) return written_.contains(other.written_);
  return output_.shape == other.output_.shape && output_.accesses == other.output_.accesses;
}

std::optional<std::vector<Access>> Step::inputs_for(const Access& wanted,
                                                    const Shape& shape) const {
  const Access& out = coalesced_.accesses[0];
  if (wanted.dtype != out.dtype || wanted.offset < out.offset) return std::nullopt;
  std::vector<Access> inputs(coalesced_.accesses.begin() + 1, coalesced_.accesses.end());
  for (Access& input : inputs) input.strides = {};

  // The offset and each stride are written as digits, one for each of our dimensions. If no digit
  // can carry, each of our coordinates is a linear function of the caller's.
  std::int64_t offset = wanted.offset - out.offset;
  Strides strides = wanted.strides;
  for (std::size_t own = 0; own < coalesced_.shape.size(); ++own) {
    const std::int64_t unit = out.strides[own];
    std::int64_t highest = offset / unit;
    for (std::size_t d = 0; d < shape.size(); ++d) highest += strides[d] / unit * (shape[d] - 1);
    if (highest >= coalesced_.shape[own]) return std::nullopt;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const std::int64_t stride = coalesced_.accesses[i + 1].strides[own];
      inputs[i].offset += offset / unit * stride;
      for (std::size_t d = 0; d < shape.size(); ++d) {
        inputs[i].strides[d] += strides[d] / unit * stride;
      }
    }
    offset %= unit;
    for (std::size_t d = 0; d < shape.size(); ++d) strides[d] %= unit;
  }
  if (offset != 0 || strides != Strides{}) return std::nullopt;
  return inputs;
}

std::vector<std::unique_ptr<const Step>> find_steps(const graph::Structure& structure) {
  std::vector<std::shared_ptr<const Pointwise>> by_call(structure.calls.size());
  std::ranges::transform(structure.calls, by_call.begin(), formula_of);
  std::vector<std::unique_ptr<const Step>> steps(structure.tasks.size());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const graph::Task& task = structure.tasks[i];
    std::shared_ptr<const Pointwise> formula;
    if (task.call != graph::kNone) {
      formula = by_call[task.call];
    } else if (task.formula != graph::kNone) {
      formula = std::make_shared<const Pointwise>(structure.formulas[task.formula]);
    }
    if (formula && can_fuse(structure, task, *formula)) {
      steps[i] = std::make_unique<const Step>(structure, task, std::move(formula));
    }
  }
  return steps;
}

}  // namespace launcher::fuse
