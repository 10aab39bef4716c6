#include "plan/aliases.hpp"

#include <algorithm>
#include <optional>

#include "graph/meaning.hpp"
#include "graph/strides.hpp"
#include "graph/uses.hpp"

namespace launcher::plan {
namespace {

using graph::Buffer;
using graph::kNone;
using graph::Storage;
using graph::Structure;
using graph::Uses;

// A small part of a temporary does not keep more than this alive.
constexpr std::size_t kMaxHeldBytes = std::size_t{1} << 20U;

bool only_moves(const graph::Call& call) {
  const std::string& name = call.operation->name;
  return name == "reshape" || name == "slice" || name == "transpose";
}

bool is_dense(const Strided& array) {
  const Shape dense = graph::dense_strides(array.type.shape);
  for (std::size_t d = 0; d < dense.size(); ++d) {
    if (array.type.shape[d] > 1 && array.strides[d] != dense[d]) return false;
  }
  return true;
}

// Where the result starts in the input, if it is a run of the input's bytes.
std::optional<std::size_t> offset_of(const Meaning& meaning) {
  const auto* view = std::get_if<means::View>(&meaning);
  if (view == nullptr || view->parts.size() != 1) return std::nullopt;
  const auto& [from, to] = view->parts.front();
  if (!is_dense(from) || !is_dense(to)) return std::nullopt;
  return static_cast<std::size_t>(from.offset) * size_of(from.type.dtype);
}

}  // namespace

Aliases find_aliases(const Structure& structure) {
  Aliases aliases;
  if (std::ranges::none_of(structure.calls, only_moves)) return aliases;
  const std::vector<Uses> uses = graph::find_uses(structure);
  graph::Meanings meanings(structure);
  std::vector<std::uint32_t> alias_of(structure.buffers.size(), kNone);
  aliases.is_idle.resize(structure.tasks.size());
  for (std::size_t i = 0; i < structure.tasks.size(); ++i) {
    const graph::Task& task = structure.tasks[i];
    if (task.call == kNone || !only_moves(structure.calls[task.call])) continue;
    const Buffer& in = structure.buffer(task.reads[0]);
    const Buffer& out = structure.buffer(task.writes[0]);
    const Uses& result = uses[index_of(out.root)];
    const std::optional<std::size_t> offset_bytes = offset_of(meanings[i]);
    if (!offset_bytes || out.storage != Storage::kTemporary || result.writes != 1 ||
        result.is_output) {
      continue;
    }
    Alias alias{out.root, in.root, in.offset_bytes + *offset_bytes};
    if (const std::uint32_t earlier = alias_of[index_of(in.root)]; earlier != kNone) {
      alias.source = aliases.all[earlier].source;
      alias.offset_bytes += aliases.all[earlier].offset_bytes;
    }
    const Buffer& source = structure.buffer(alias.source);
    const Uses& before = uses[index_of(alias.source)];
    if ((before.writes != 0 && before.last_writer >= i) || alias.offset_bytes % kAlignment != 0 ||
        (source.storage == Storage::kExternal && result.has_foreign_reader) ||
        (source.storage == Storage::kTemporary &&
         source.size_bytes > std::max(kMaxHeldBytes, 2 * out.size_bytes))) {
      continue;
    }
    alias_of[index_of(out.root)] = static_cast<std::uint32_t>(aliases.all.size());
    aliases.all.push_back(alias);
    aliases.is_idle[i] = true;
  }
  return aliases;
}

}  // namespace launcher::plan
