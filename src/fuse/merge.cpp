#include "fuse/merge.hpp"

#include <algorithm>

#include "ops/call.hpp"
#include "ops/geometry.hpp"

namespace launcher::fuse {
namespace {

using Kind = Kernel::Node::Kind;
using NodeId = std::uint32_t;

constexpr std::size_t kMaxEvaluations = 256;
// A value that is broadcast is computed again at each point. Up to this many points that costs less
// than a launch; past it, each element may be computed only kMaxRepeats times.
constexpr std::int64_t kFreePoints = 1 << 18;
constexpr std::int64_t kMaxRepeats = 2;

class Merger {
 public:
  Merger(const graph::Structure& structure, std::span<const Member> members)
      : structure_(structure),
        members_(members),
        shape_(members.back().step->output().shape),
        points_(members.back().step->points()),
        values_(members.size()) {}

  std::optional<Group> merge() && {
    // From the last, so that all of a member's readers have asked for it by its turn.
    for (std::size_t member = members_.size(); member-- > 0;) {
      if ((members_[member].is_needed || values_[member].empty()) && !store(member)) {
        return std::nullopt;
      }
      const std::int64_t computed = std::ssize(values_[member]) * points_;
      const std::int64_t own = members_[member].step->points();
      if (computed < own || (computed > kMaxRepeats * own && points_ > kFreePoints)) {
        return std::nullopt;
      }
    }
    if (loads_.size() + stores_.size() > Kernel::kMaxOperands ||
        group_.kernel.numbers.size() > Kernel::kMaxNumbers ||
        group_.kernel.nodes.size() > Kernel::kMaxNodes || races()) {
      return std::nullopt;
    }
    lay_out();
    return std::move(group_);
  }

 private:
  // Elements of some buffer over shape_, and the node that holds them.
  struct Held {
    Access access;
    NodeId node = 0;
    BufferId buffer{};
  };

  [[nodiscard]] const graph::Task& task(std::size_t member) const {
    return structure_.tasks[members_[member].task];
  }

  NodeId add(Kernel::Node node) {
    group_.kernel.nodes.push_back(std::move(node));
    return static_cast<NodeId>(group_.kernel.nodes.size() - 1);
  }

  NodeId convert(NodeId node, DType dtype) {
    return group_.kernel.nodes[node].dtype == dtype ? node : add({Kind::kConvert, dtype, {node}});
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
    return convert(add({Kind::kApply, wide, std::move(inputs), applied.op}), applied.dtype);
  }

  // What `reader` finds at `access`: an earlier member's result, or else what is in memory.
  std::optional<NodeId> read(std::size_t reader, const Access& access, BufferId buffer) {
    const Extent extent = extent_of(access, shape_);
    for (std::size_t writer = reader; writer-- > 0;) {
      if (members_[writer].step->written().overlaps(extent)) return evaluate(writer, access);
    }
    const auto known = std::ranges::find(loads_, access, &Held::access);
    if (known != loads_.end()) return known->node;
    const NodeId node = add({Kind::kLoad, access.dtype, {static_cast<NodeId>(loads_.size())}});
    loads_.push_back({access, node, buffer});
    return node;
  }

  std::optional<NodeId> evaluate(std::size_t member, const Access& wanted) {
    const auto known = std::ranges::find(values_[member], wanted, &Held::access);
    if (known != values_[member].end()) return known->node;
    const Step& step = *members_[member].step;
    const auto inputs = step.inputs_for(wanted, shape_);
    if (!inputs || ++evaluations_ > kMaxEvaluations) return std::nullopt;

    std::vector<NodeId> terms;
    auto input = inputs->begin();
    for (const Pointwise::Definition& term : step.formula().terms()) {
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
    for (const Held& value : values_[member]) {
      const Strides& strides = value.access.strides;
      if (ops::is_one_to_one(shape_, {strides.begin(), strides.end()})) return value.access;
    }
    const Walk& output = members_[member].step->output();
    Access access = output.accesses[0];
    if (output.shape != shape_) {
      access.strides = {};
      std::ranges::copy(ops::dense_strides(shape_), access.strides.begin());
    }
    return access;
  }

  bool store(std::size_t member) {
    const Step& step = *members_[member].step;
    if (step.points() != points_) return false;
    const Access access = whole_output(member);
    const std::optional<NodeId> node = evaluate(member, access);
    if (!node) return false;
    // A later member's store to the same elements wins.
    if (std::ranges::find(stores_, access, &Held::access) == stores_.end()) {
      stores_.push_back({access, *node, task(member).writes[step.formula().output().buffer]});
    }
    return true;
  }

  [[nodiscard]] bool races() const {
    return std::ranges::any_of(stores_, [&](const Held& store) {
      const Extent extent = extent_of(store.access, shape_);
      const auto clashes = [&](const Held& other) {
        return other.access != store.access && extent_of(other.access, shape_).overlaps(extent);
      };
      return std::ranges::any_of(loads_, clashes) || std::ranges::any_of(stores_, clashes);
    });
  }

  void lay_out() {
    Walk walk{shape_};
    for (const Held& load : loads_) walk.accesses.push_back(load.access);
    for (const Held& store : stores_) walk.accesses.push_back(store.access);
    walk.coalesce();
    Kernel& kernel = group_.kernel;
    kernel.shape = walk.shape.empty() ? Shape{1} : walk.shape;

    auto next = walk.accesses.begin();
    const auto operand = [&](BufferId buffer) {
      const Access& access = *next++;
      return Kernel::Operand{
          access.dtype,
          access.offset * static_cast<std::int64_t>(size_of(access.dtype)) -
              static_cast<std::int64_t>(structure_.buffer(buffer).offset_bytes),
          {access.strides.begin(), access.strides.begin() + std::ssize(kernel.shape)}};
    };
    for (const Held& load : loads_) {
      kernel.loads.push_back(operand(load.buffer));
      group_.reads.push_back(load.buffer);
    }
    for (const Held& store : stores_) {
      kernel.stores.push_back(operand(store.buffer));
      kernel.results.push_back(store.node);
      group_.writes.push_back(store.buffer);
    }
    for (const Member& member : members_) group_.tasks.push_back(member.task);
  }

  const graph::Structure& structure_;
  std::span<const Member> members_;
  const Shape& shape_;
  std::int64_t points_;
  std::vector<std::vector<Held>> values_;  // By member: the parts of its output that are computed.
  std::vector<Held> loads_;
  std::vector<Held> stores_;
  std::size_t evaluations_ = 0;
  Group group_;
};

}  // namespace

std::optional<Group> merge(const graph::Structure& structure, std::span<const Member> members) {
  return Merger(structure, members).merge();
}

}  // namespace launcher::fuse
