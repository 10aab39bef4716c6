#include "passes/fuse/mapping.hpp"

#include <algorithm>
#include <numeric>

#include "graph/meaning.hpp"

namespace launcher::passes::fuse {
namespace {

Access access_to(const Strided& array, const graph::Buffer& buffer) {
  const auto start = static_cast<std::int64_t>(buffer.offset_bytes / size_of(array.type.dtype));
  Access access{buffer.root, array.type.dtype, start + array.offset};
  std::ranges::copy(array.strides, access.strides.begin());
  return access;
}

// A fused kernel cannot fail its job alone, so it leaves such a division to the task's own
// function.
bool may_divide_by_zero(const Pointwise::Definition& term) {
  const auto* applied = std::get_if<Pointwise::Applied>(&term);
  if (applied == nullptr || applied->op != "div" || !is_integer(applied->dtype)) return false;
  const auto& divisor = applied->arguments.back().value;
  if (const auto* whole = std::get_if<std::int64_t>(&divisor)) return *whole == 0;
  const auto* real = std::get_if<double>(&divisor);
  return real == nullptr || *real == 0;
}

bool can_fuse(const graph::Structure& structure, const graph::Task& task, const Formula& formula) {
  const auto on_device = [&](BufferId id) {
    return structure.buffer(id).memory == Memory::kDevice;
  };
  return !task.notify && formula.output.type.elements() != 0 &&
         std::ranges::none_of(formula.terms, may_divide_by_zero) &&
         std::ranges::all_of(task.reads, on_device) && std::ranges::all_of(task.writes, on_device);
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

Extent extent_along(const Access& first, const Shape& shape, std::int64_t length,
                    std::int64_t step) {
  Extent extent = extent_of(first, shape);
  extent.end += static_cast<std::size_t>((length - 1) * step) * size_of(first.dtype);
  return extent;
}

void Walk::select(const std::vector<std::size_t>& dimensions) {
  Shape chosen(dimensions.size());
  std::ranges::transform(dimensions, chosen.begin(), [&](std::size_t d) { return shape[d]; });
  shape = std::move(chosen);
  for (Access& access : accesses) {
    Strides strides{};
    std::ranges::transform(dimensions, strides.begin(),
                           [&](std::size_t d) { return access.strides[d]; });
    access.strides = strides;
  }
}

void Walk::sort() {
  std::vector<std::size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](std::size_t d) { return shape[d] == 1; });
  std::ranges::sort(order, std::greater(), [&](std::size_t d) { return accesses[0].strides[d]; });
  select(order);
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
  select(kept);
}

Mapping::Mapping(const graph::Structure& structure, const graph::Task& task,
                 std::shared_ptr<const Formula> formula)
    : formula_(std::move(formula)),
      points_(static_cast<std::int64_t>(formula_->output.type.elements())) {
  const Strided& out = formula_->output;
  const bool scatters = formula_->motion == Motion::kScatter;
  const graph::Buffer none;
  coalesced_ = {out.type.shape,
                {access_to(out, scatters ? none : structure.buffer(task.writes[out.buffer]))}};
  for (std::size_t term = 0; term < formula_->terms.size(); ++term) {
    if (const auto* in = std::get_if<Strided>(&formula_->terms[term])) {
      const std::vector<BufferId>& ids = scatters && term == 0 ? task.writes : task.reads;
      coalesced_.accesses.push_back(
          access_to(*in, formula_->is_array(term) ? structure.buffer(ids[in->buffer]) : none));
    }
  }
  coalesced_.sort();
  output_ = {coalesced_.shape, {coalesced_.accesses[0]}};
  written_ = scatters ? extent_along(coalesced_.accesses[1], output_.shape, formula_->length,
                                     formula_->steps[0])
                      : extent_of(output_.accesses[0], output_.shape);
  if (formula_->has_rows()) frame_ = {coalesced_.shape, {Access{}}};
  if (formula_->core == Core::kReduction) {
    frame_.accesses[0].strides[frame_.shape.size()] = 1;
    frame_.shape.push_back(formula_->length);
  } else if (formula_->core == Core::kWithinRows) {
    std::ranges::transform(coalesced_.accesses[1].strides, frame_.accesses[0].strides.begin(),
                           [&](std::int64_t stride) { return stride % formula_->length; });
  }
  coalesced_.coalesce();
}

bool Mapping::overwrites(const Mapping& other) const {
  if (formula_->motion == Motion::kScatter || other.formula_->motion == Motion::kScatter)
    return false;
  const std::size_t size_bytes =
      static_cast<std::size_t>(points_) * size_of(output_.accesses[0].dtype);
  if (written_.end - written_.begin == size_bytes) return written_.contains(other.written_);
  return output_.shape == other.output_.shape && output_.accesses == other.output_.accesses;
}

std::optional<std::vector<Access>> Mapping::inputs_for(const Access& wanted,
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

std::vector<std::unique_ptr<const Mapping>> find_mappings(const graph::Structure& structure,
                                                          bool (*wanted)(const Formula&)) {
  graph::Meanings meanings(structure);
  // Tasks that make the same call share a meaning.
  std::unordered_map<const Meaning*, std::shared_ptr<const Formula>> formulas;
  std::vector<std::unique_ptr<const Mapping>> mappings(structure.tasks.size());
  for (std::size_t i = 0; i < mappings.size(); ++i) {
    const auto [entry, is_new] = formulas.try_emplace(&meanings[i]);
    auto& [meaning, formula] = *entry;
    if (is_new) formula = formula_of(*meaning);
    if (formula && (formula->core == Core::kNone || wanted(*formula)) &&
        can_fuse(structure, structure.tasks[i], *formula)) {
      mappings[i] = std::make_unique<const Mapping>(structure, structure.tasks[i], formula);
    }
  }
  return mappings;
}

}  // namespace launcher::passes::fuse
