#include "passes/fuse/merge.hpp"

#include <algorithm>

#include "graph/alarm.hpp"
#include "ops/call.hpp"
#include "ops/geometry.hpp"
#include "passes/fuse/draft.hpp"
#include "passes/rewrite.hpp"

namespace launcher::passes::fuse {
namespace {

using Kind = Kernel::Node::Kind;

constexpr std::size_t kMaxEvaluations = 256;
// A value that is broadcast is computed again at each point. Up to this many points that costs less
// than a launch; past it, each element may be computed only kMaxRepeats times.
constexpr std::int64_t kFreePoints = 1 << 18;
constexpr std::int64_t kMaxRepeats = 2;

// What Draft::frame might be. To take in a concatenation, a dimension is split into the parts and
// the rest.
std::vector<Walk> frames_of(std::span<const Member> members) {
  std::int64_t parts = 0;
  for (std::size_t i = members.size(); i-- > 0;) {
    const Formula& formula = members[i].mapping->formula();
    if (formula.has_rows()) return {members[i].mapping->frame()};
    if (formula.motion == Motion::kParts) parts = formula.length;
  }
  const Shape& shape = members.back().mapping->output().shape;
  std::vector<Walk> frames{{shape, {Access{}}}};
  for (std::size_t d = shape.size(); d-- > 0 && parts != 0 && shape.size() < kMaxDimensions;) {
    if (shape[d] % parts != 0 || shape[d] == parts) continue;
    Shape split = shape;
    split[d] /= parts;
    split.insert(split.begin() + static_cast<std::ptrdiff_t>(d), parts);
    frames.push_back({std::move(split), {Access{}}});
  }
  return frames;
}

class Merger {
 public:
  Merger(const graph::Structure& structure, std::span<const Member> members,
         std::span<const std::uint32_t> first_writers, Walk frame)
      : structure_(structure),
        members_(members),
        first_writers_(first_writers),
        draft_{std::move(frame)},
        values_(members.size()) {
    for (std::size_t d = 0; d < shape_.size(); ++d) {
      points_ *= shape_[d];
      rows_shape_.push_back(along_row_[d] == 0 ? shape_[d] : 1);
      rows_ *= rows_shape_.back();
    }
  }

  std::optional<Group> merge() && {
    // From the last, so that all of a member's readers have asked for it by its turn.
    for (std::size_t member = members_.size(); member-- > 0;) {
      if ((members_[member].is_needed || values_[member].empty()) && !store(member)) {
        return std::nullopt;
      }
      std::int64_t computed = 0;
      for (const Held& value : values_[member])
        computed += is_of_rows(value.access) ? rows_ : points_;
      const Mapping& mapping = *members_[member].mapping;
      const bool may_repeat =
          mapping.formula().core == Core::kNone &&
          (computed <= kMaxRepeats * mapping.points() || points_ <= kFreePoints);
      if (computed < mapping.points() || (computed > mapping.points() && !may_repeat)) {
        return std::nullopt;
      }
    }
    if (draft_.factors.size() + draft_.loads.size() + draft_.stores.size() > Kernel::kMaxOperands ||
        group_.kernel.numbers.size() > Kernel::kMaxNumbers ||
        group_.kernel.nodes.size() > Kernel::kMaxNodes || races() || !suits_core()) {
      return std::nullopt;
    }
    for (const Member& member : members_) group_.tasks.push_back(member.task);
    lay_out(std::move(draft_), structure_, first_writers_, group_);
    return std::move(group_);
  }

 private:
  [[nodiscard]] const graph::Task& task(std::size_t member) const {
    return structure_.tasks[members_[member].task];
  }

  // Whether it has one element for a whole row.
  [[nodiscard]] bool is_of_rows(const Access& access) const {
    for (std::size_t d = 0; d < shape_.size(); ++d) {
      if (along_row_[d] != 0 && access.strides[d] != 0) return false;
    }
    return true;
  }

  // Whether the member's rows are the kernel's. `numbers` counts its elements row by row.
  [[nodiscard]] bool has_same_rows(const Access& numbers, std::int64_t length) const {
    std::int64_t last = 0;
    Shape row;
    for (std::size_t d = 0; d < shape_.size(); ++d) {
      if (along_row_[d] == 0 && numbers.strides[d] % length != 0) return false;
      row.push_back(shape_[d] / rows_shape_[d]);
      last += numbers.strides[d] * (row.back() - 1);
    }
    return numbers.offset % length == 0 && last == length - 1 && is_one_to_one(numbers, row);
  }

  static bool is_one_to_one(const Access& access, const Shape& shape) {
    return ops::is_one_to_one(shape, {access.strides.begin(), access.strides.end()});
  }

  [[nodiscard]] Extent extent_of_factor(const Access& first, std::size_t factor,
                                        BufferId buffer) const {
    // A window may start before its image.
    if (factor == 0 && draft_.product->window) return extent_of(structure_.buffer(buffer));
    return extent_along(first, shape_, draft_.product->length, draft_.product->steps[factor]);
  }

  [[nodiscard]] bool is_written_before(std::size_t member, const Extent& extent) const {
    return std::ranges::any_of(members_.first(member), [&](const Member& earlier) {
      return earlier.mapping->written().overlaps(extent);
    });
  }

  // The products of a kernel share their first factor, and the strides of their second.
  std::optional<NodeId> multiply(std::size_t member, const Access& a, const Access& b) {
    const Formula& formula = members_[member].mapping->formula();
    const auto buffer = [&](std::size_t term) {
      return task(member).reads[std::get<Strided>(formula.terms[term]).buffer];
    };
    if (draft_.product == nullptr) {
      draft_.product = &formula;
      draft_.factors.push_back({a, 0, buffer(0)});
    } else if (a != draft_.factors[0].access || b.strides != draft_.factors[1].access.strides ||
               formula.length != draft_.product->length || formula.steps != draft_.product->steps ||
               formula.may_use_tf32 != draft_.product->may_use_tf32 || formula.window ||
               draft_.product->window || draft_.factors.size() > Kernel::kMaxProducts) {
      return std::nullopt;
    }
    for (std::size_t d = 0; d < shape_.size(); ++d) {
      if (a.strides[d] == 0 && b.strides[d] == 0) return std::nullopt;
    }
    if (is_written_before(member, extent_of_factor(a, 0, buffer(0))) ||
        is_written_before(member, extent_of_factor(b, 1, buffer(1)))) {
      return std::nullopt;
    }
    draft_.factors.push_back({b, 0, buffer(1)});
    return add({Kind::kProduct, DType::kFloat32, {static_cast<NodeId>(draft_.factors.size() - 1)}});
  }

  // Whether a window starts at the first pixel, and moves only where the weights do not.
  [[nodiscard]] bool moves_with_rows(const Access& weights) const {
    return std::ranges::all_of(draft_.moves, [&](const Access& move) {
      const auto are_apart = [](std::int64_t a, std::int64_t b) { return a == 0 || b == 0; };
      return move.offset == 0 && std::ranges::equal(move.strides, weights.strides, are_apart);
    });
  }

  // The nodes of the terms with which the formula of a core starts. Nothing if it does not fit.
  std::optional<std::vector<NodeId>> begin_core(std::size_t member, const Access& wanted,
                                                std::vector<Access>& inputs) {
    const Formula& formula = members_[member].mapping->formula();
    if (formula.has_rows() && formula.length * rows_ != points_) return std::nullopt;
    if (formula.core == Core::kProduct) {
      const std::optional<NodeId> product = multiply(member, inputs[0], inputs[1]);
      if (!product) return std::nullopt;
      const std::ptrdiff_t count = formula.window ? 4 : 2;
      draft_.moves.assign(inputs.begin() + 2, inputs.begin() + count);
      if (!moves_with_rows(inputs[1])) return std::nullopt;
      inputs.erase(inputs.begin(), inputs.begin() + count);
      return std::vector<NodeId>(count + 1, *product);
    }
    if (formula.core == Core::kWithinRows) {
      if (!has_same_rows(inputs[0], formula.length)) return std::nullopt;
      inputs.erase(inputs.begin());
      return std::vector<NodeId>(1);
    }
    if (formula.core == Core::kReduction) {
      if (!is_of_rows(wanted)) return std::nullopt;
      for (std::size_t d = 0; d < shape_.size(); ++d) {
        inputs[0].strides[d] += along_row_[d] * formula.steps[0];
      }
    }
    if (formula.motion == Motion::kParts) {
      draft_.counts.push_back(inputs[0]);
      inputs.erase(inputs.begin());
      const NodeId count =
          add({Kind::kCount, DType::kInt64, {static_cast<NodeId>(draft_.counts.size() - 1)}});
      return std::vector{on_indices("add", count, draft_.counts.back().offset)};
    }
    return std::vector<NodeId>();
  }

  NodeId on_indices(std::string op, NodeId node, std::int64_t with) {
    return add({Kind::kApply, DType::kInt64, {node, number(with, DType::kInt64)}, std::move(op)});
  }

  NodeId check_index(std::size_t member, NodeId index) {
    const std::int64_t length = members_[member].mapping->formula().length;
    std::vector inputs{convert(index, DType::kInt64), number(length, DType::kInt64)};
    const std::uint32_t call = task(member).call;
    if (call != graph::kNone && graph::has_indices(structure_.calls[call])) {
      if (!group_.kernel.alarm) {
        group_.kernel.alarm = group_.kernel.numbers.size();
        alarm_word_ = number(0, DType::kInt64);
      }
      const graph::Task& written =
          structure_.as_written().tasks[first_origin_of(structure_, members_[member].task)];
      inputs.insert(inputs.end(),
                    {alarm_word_, number(graph::mark_of(written.writes), DType::kInt64)});
    }
    return add({Kind::kIndex, DType::kInt64, std::move(inputs)});
  }

  // Loads what a gather names, or stores what a scatter gives.
  std::optional<NodeId> follow_indices(std::size_t member, const std::vector<Access>& inputs) {
    const Formula& formula = members_[member].mapping->formula();
    const auto buffer = [&](std::size_t term) {
      return std::get<Strided>(formula.terms[term]).buffer;
    };
    const auto input = [&](std::size_t term) {
      return read(member, inputs[term], task(member).reads[buffer(term)]);
    };
    const Extent reach = extent_along(inputs[0], shape_, formula.length, formula.steps[0]);
    const std::optional<NodeId> index = input(1);
    if (!index || is_written_before(member, reach)) return std::nullopt;
    const NodeId shift =
        on_indices("mul", check_index(member, *index), formula.length == 1 ? 1 : formula.steps[0]);
    if (formula.motion == Motion::kGather) {
      const NodeId node =
          add({Kind::kLoad, inputs[0].dtype, {static_cast<NodeId>(draft_.loads.size())}});
      draft_.loads.push_back({inputs[0], node, task(member).reads[buffer(0)], shift, reach});
      return node;
    }
    const std::optional<NodeId> value = input(2);
    if (value)
      draft_.stores.push_back({inputs[0], *value, task(member).writes[buffer(0)], shift, reach});
    return value;
  }

  NodeId add(Kernel::Node node) {
    group_.kernel.nodes.push_back(std::move(node));
    return static_cast<NodeId>(group_.kernel.nodes.size() - 1);
  }

  NodeId convert(NodeId node, DType dtype) {
    const DType from = group_.kernel.nodes[node].dtype;
    if (from == dtype) return node;
    if (dtype == DType::kBool) {
      const DType wide = ops::compute_dtype(from);
      node = add({Kind::kApply, wide, {convert(node, wide), number(0, wide)}, "not_equal"});
    }
    return add({Kind::kConvert, dtype, {node}});
  }

  NodeId number(const Pointwise::Argument& argument, DType dtype) {
    const auto* whole = std::get_if<std::int64_t>(&argument.value);
    std::vector<std::uint64_t>& numbers = group_.kernel.numbers;
    numbers.push_back(whole != nullptr ? ops::bytes_of(dtype, *whole)
                                       : ops::bytes_of(dtype, std::get<double>(argument.value)));
    return add({Kind::kNumber, dtype, {static_cast<std::uint32_t>(numbers.size() - 1)}});
  }

  NodeId apply(const Pointwise::Applied& applied, const std::vector<NodeId>& terms) {
    const DType wide = ops::compute_dtype(applied.dtype);
    std::vector<NodeId> inputs;
    for (const Pointwise::Argument& argument : applied.arguments) {
      const auto* term = std::get_if<Pointwise::Term>(&argument.value);
      inputs.push_back(term != nullptr ? terms[static_cast<std::size_t>(*term)]
                                       : number(argument, wide));
    }
    if (applied.op == "cast") return convert(inputs[0], applied.dtype);
    for (NodeId& input : inputs) input = convert(input, wide);
    if (constexpr std::string_view kOfRow = "row_"; applied.op.starts_with(kOfRow)) {
      return add({Kind::kReduce, wide, std::move(inputs), applied.op.substr(kOfRow.size())});
    }
    return convert(add({Kind::kApply, wide, std::move(inputs), applied.op}), applied.dtype);
  }

  // What `reader` finds at `access`: an earlier member's result, or else what is in memory.
  std::optional<NodeId> read(std::size_t reader, const Access& access, BufferId buffer) {
    const Extent extent = extent_of(access, shape_);
    for (std::size_t writer = reader; writer-- > 0;) {
      const Mapping& mapping = *members_[writer].mapping;
      if (!mapping.written().overlaps(extent)) continue;
      return mapping.formula().motion == Motion::kScatter ? std::nullopt : evaluate(writer, access);
    }
    const auto is_it = [&](const Held& load) { return load.access == access && !load.shift; };
    if (const auto known = std::ranges::find_if(draft_.loads, is_it); known != draft_.loads.end())
      return known->node;
    const NodeId node =
        add({Kind::kLoad, access.dtype, {static_cast<NodeId>(draft_.loads.size())}});
    draft_.loads.push_back({access, node, buffer, std::nullopt, extent});
    return node;
  }

  std::optional<NodeId> evaluate(std::size_t member, const Access& wanted) {
    const auto known = std::ranges::find(values_[member], wanted, &Held::access);
    if (known != values_[member].end()) return known->node;
    const Mapping& mapping = *members_[member].mapping;
    auto inputs = mapping.inputs_for(wanted, shape_);
    if (!inputs || ++evaluations_ > kMaxEvaluations) return std::nullopt;
    if (const Motion motion = mapping.formula().motion;
        motion == Motion::kGather || motion == Motion::kScatter) {
      const std::optional<NodeId> node = follow_indices(member, *inputs);
      if (node) values_[member].push_back({wanted, *node});
      return node;
    }

    std::optional<std::vector<NodeId>> first_terms = begin_core(member, wanted, *inputs);
    if (!first_terms) return std::nullopt;
    std::vector<NodeId> terms = std::move(*first_terms);
    auto input = inputs->begin();
    for (const Pointwise::Definition& term :
         std::span(mapping.formula().terms).subspan(terms.size())) {
      const auto* array = std::get_if<Strided>(&term);
      const std::optional<NodeId> node =
          array != nullptr ? read(member, *input++, task(member).reads[array->buffer])
                           : apply(std::get<Pointwise::Applied>(term), terms);
      if (!node) return std::nullopt;
      terms.push_back(*node);
    }
    return values_[member].emplace_back(Held{wanted, convert(terms.back(), wanted.dtype)}).node;
  }

  // A way to visit each element of a member's output once, if possible one that is in use.
  [[nodiscard]] Access whole_output(std::size_t member) const {
    const Walk& output = members_[member].mapping->output();
    const bool is_whole = members_[member].mapping->points() == points_;
    const Shape& shape = is_whole ? shape_ : rows_shape_;
    for (const Held& value : values_[member]) {
      if (is_one_to_one(value.access, shape) && (is_whole || is_of_rows(value.access))) {
        return value.access;
      }
    }
    Shape walked = shape;
    std::erase(walked, 1);
    const Shape dense = ops::dense_strides(walked);
    const Access& own = output.accesses[0];
    Access access{own.root, own.dtype, own.offset};
    for (std::size_t d = 0, next = 0; d < shape.size(); ++d) {
      if (shape[d] == 1) continue;
      access.strides[d] = output.shape == walked ? own.strides[next] : dense[next];
      ++next;
    }
    return access;
  }

  bool store(std::size_t member) {
    const Mapping& mapping = *members_[member].mapping;
    if (mapping.points() != points_ && mapping.points() != rows_) return false;
    const Access access = whole_output(member);
    const std::optional<NodeId> node = evaluate(member, access);
    if (!node) return false;
    // A later member's store to the same elements wins.
    const auto is_it = [&](const Held& later) { return later.access == access && !later.shift; };
    if (mapping.formula().motion != Motion::kScatter &&
        std::ranges::none_of(draft_.stores, is_it)) {
      draft_.stores.push_back({access, *node, task(member).writes[mapping.formula().output.buffer],
                               std::nullopt, extent_of(access, shape_)});
    }
    return true;
  }

  [[nodiscard]] bool races() const {
    // The spare threads of a row load it again, and would check an index that has just been stored.
    const auto is_index = [](const Kernel::Node& node) { return node.kind == Kind::kIndex; };
    const bool may_overwrite =
        rows_ == points_ || std::ranges::none_of(group_.kernel.nodes, is_index);
    return std::ranges::any_of(draft_.stores, [&](const Held& store) {
      const Extent& extent = store.reach;
      const auto clashes = [&](const Held& other) {
        const bool is_same_point =
            may_overwrite && other.access == store.access && !other.shift && !store.shift;
        return &other != &store && !is_same_point && other.reach.overlaps(extent);
      };
      for (std::size_t i = 0; i < draft_.factors.size(); ++i) {
        if (extent_of_factor(draft_.factors[i].access, i == 0 ? 0 : 1, draft_.factors[i].buffer)
                .overlaps(extent))
          return true;
      }
      return std::ranges::any_of(draft_.loads, clashes) ||
             std::ranges::any_of(draft_.stores, clashes);
    });
  }

  // Kernels with products or rows have no counts, and 32 bits for an offset.
  [[nodiscard]] bool suits_core() const {
    if (draft_.product == nullptr && rows_ == points_) return true;
    const auto is_near = [&](const Held& held) {
      const Extent extent = extent_of(held.access, shape_);
      return (extent.end - extent.begin) / size_of(held.access.dtype) < INT32_MAX;
    };
    return draft_.counts.empty() && std::ranges::all_of(draft_.loads, is_near) &&
           std::ranges::all_of(draft_.stores, is_near);
  }

  const graph::Structure& structure_;
  std::span<const Member> members_;
  std::span<const std::uint32_t> first_writers_;
  Draft draft_;
  const Shape& shape_ = draft_.frame.shape;
  const Strides& along_row_ = draft_.frame.accesses[0].strides;
  std::int64_t points_ = 1;
  // The shape with an extent of 1 along a row. Without rows, each point counts as one.
  Shape rows_shape_;
  std::int64_t rows_ = 1;
  std::vector<std::vector<Held>> values_;  // By member: the parts of its output that are computed.
  std::size_t evaluations_ = 0;
  NodeId alarm_word_ = 0;
  Group group_;
};

}  // namespace

std::optional<Group> merge(const graph::Structure& structure, std::span<const Member> members,
                           std::span<const std::uint32_t> first_writers) {
  for (Walk& frame : frames_of(members)) {
    if (auto group = Merger(structure, members, first_writers, std::move(frame)).merge())
      return group;
  }
  return std::nullopt;
}

}  // namespace launcher::passes::fuse
