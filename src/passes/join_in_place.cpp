// The parts of a concatenation are computed where it would copy them to, so it has nothing to do.
#include <algorithm>
#include <optional>

#include "graph/edges.hpp"
#include "graph/meaning.hpp"
#include "graph/uses.hpp"
#include "passes/fuse/formula.hpp"
#include "passes/rewrite.hpp"
#include "plan/memory.hpp"

namespace launcher::passes {
namespace {

using graph::Storage;
using graph::Structure;
using graph::Uses;

constexpr std::size_t kFreeBytes = std::size_t{8} << 20U;

struct Place {
  BufferId root{};
  std::size_t offset_bytes = 0;
};

class Joiner {
 public:
  explicit Joiner(const Structure& structure)
      : structure_(structure),
        meanings_(structure),
        uses_(graph::find_uses(structure)),
        places_(uses_.size()) {}

  // Tasks come from the last, so a result that is itself a part has its place already.
  bool join(std::uint32_t index) {
    const graph::Task& task = structure_.tasks[index];
    const auto* view = std::get_if<means::View>(&meanings_[index]);
    if (view == nullptr || view->parts.size() < 2 || task.writes.size() != 1) return false;
    const BufferId out = task.writes[0];
    const Uses& result = uses_[index_of(out)];
    if (!is_temporary(out) || result.writes != 1) return false;

    // One kernel with its reader is better, and may take in the parts' writers too.
    if (result.first_reader != graph::kNone &&
        std::holds_alternative<Pointwise>(meanings_[result.first_reader]) &&
        fuse::formula_of(meanings_[index])) {
      return false;
    }

    const Place start = places_[index_of(out)].value_or(Place{out});
    std::vector<BufferId> moved;
    for (const auto& [from, to] : view->parts) {
      const BufferId in = task.reads[from.buffer];
      const std::size_t offset_bytes = static_cast<std::size_t>(to.offset) * size_of(to.type.dtype);
      const Uses& uses = uses_[index_of(in)];
      std::optional<Place>& place = places_[index_of(in)];
      if (!is_temporary(in) || uses.is_output || place || uses.last_writer >= index ||
          offset_bytes % plan::kAlignment != 0 || !copies_bytes(in, from, to)) {
        for (const BufferId id : moved) places_[index_of(id)].reset();
        return false;
      }
      place = {start.root, start.offset_bytes + offset_bytes};
      moved.push_back(in);
    }
    return true;
  }

  void move_parts(Rewrite& rewrite) const {
    for (std::uint32_t buffer = 0; buffer < places_.size(); ++buffer) {
      if (const std::optional<Place>& place = places_[buffer])
        rewrite.alias(BufferId{buffer}, place->root, place->offset_bytes);
    }
  }

 private:
  [[nodiscard]] bool is_temporary(BufferId id) const {
    const graph::Buffer& buffer = structure_.buffer(id);
    return buffer.storage == Storage::kTemporary && buffer.memory == Memory::kDevice;
  }

  // Whether a part is all the bytes of `in`, which keep their order.
  [[nodiscard]] bool copies_bytes(BufferId in, const Strided& from, const Strided& to) const {
    for (std::size_t d = 0; d < from.strides.size(); ++d) {
      if (from.type.shape[d] != 1 && from.strides[d] != to.strides[d]) return false;
    }
    return from.type.elements() != 0 && from.type.size_bytes() == structure_.buffer(in).size_bytes;
  }

  const Structure& structure_;
  graph::Meanings meanings_;
  std::vector<Uses> uses_;
  std::vector<std::optional<Place>> places_;  // By buffer.
};

PreparedOp prepare_nothing(const OpCall& /*call*/, PrepareContext& /*context*/) {
  return {[](const TaskContext& /*context*/) {}};
}

}  // namespace

StructurePtr join_in_place(const StructurePtr& input, const std::atomic<bool>* /*stop*/) {
  Joiner joiner(*input);
  std::vector<bool> is_joined(input->tasks.size());
  for (auto task = static_cast<std::uint32_t>(is_joined.size()); task-- > 0;)
    is_joined[task] = joiner.join(task);
  if (std::ranges::count(is_joined, true) == 0) return nullptr;

  const graph::Adjacency edges = graph::infer_edges(*input);
  Rewrite rewrite(input, edges);
  joiner.move_parts(rewrite);
  const std::uint32_t nothing =
      rewrite.add_call({.name = "in_place", .cpu = prepare_nothing, .cuda = prepare_nothing});
  for (std::uint32_t task = 0; task < is_joined.size(); ++task) {
    if (is_joined[task]) {
      rewrite.replace({&task, 1},
                      {.traits = {.replayable = true, .early_launch = true}, .call = nothing});
    } else {
      rewrite.keep(task);
    }
  }
  StructurePtr joined = std::move(rewrite).finish();
  // A buffer that is written in parts takes no other's place.
  const std::size_t before_bytes = plan::peak_device_bytes(*input);
  const std::size_t most_bytes = before_bytes + std::max(kFreeBytes, before_bytes / 8);
  return plan::peak_device_bytes(*joined) <= most_bytes ? joined : nullptr;
}

}  // namespace launcher::passes
