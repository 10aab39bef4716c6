#include "explain/snapshot.hpp"

#include <algorithm>
#include <cstring>
#include <map>

#include "launcher/inspect.hpp"

namespace launcher::explaining {
namespace {

// The bytes that tasks write and no others, which may be read-only or in use elsewhere.
// Parts that touch are joined.
std::vector<BufferLayout> written_parts(const Graph& graph) {
  std::vector<BufferLayout> parts;
  for (std::uint32_t task = 0; task < graph.task_count(); ++task) {
    for (const BufferId buffer : graph.writes(TaskId{task})) {
      const BufferLayout part = layout_of(graph, buffer);
      if (part.external && part.size_bytes != 0) parts.push_back(part);
    }
  }
  std::ranges::sort(
      parts, {}, [](const BufferLayout& part) { return std::pair(part.root, part.offset_bytes); });
  std::vector<BufferLayout> joined;
  for (const BufferLayout& part : parts) {
    BufferLayout* last = joined.empty() ? nullptr : &joined.back();
    if (last == nullptr || last->root != part.root ||
        last->offset_bytes + last->size_bytes < part.offset_bytes) {
      joined.push_back(part);
    } else {
      last->size_bytes =
          std::max(last->size_bytes, part.offset_bytes + part.size_bytes - last->offset_bytes);
    }
  }
  return joined;
}

void add_copy(Graph& graph, void* to, void* from, const BufferLayout& part) {
  const std::size_t size_bytes = part.size_bytes;
  if (part.memory != Memory::kDevice) {
    graph.add_host_task({}, [=](const TaskContext&) { std::memcpy(to, from, size_bytes); });
    return;
  }
  const auto wrap = [&](void* address) {
    return graph.wrap(static_cast<std::uint8_t*>(address), {static_cast<std::int64_t>(size_bytes)});
  };
  graph.add_op({.op = "copy", .in = {wrap(from)}, .out = {wrap(to)}});
}

}  // namespace

Snapshot::Snapshot(Launcher& launcher, const Graph& graph, const RunOptions& options)
    : launcher_(launcher) {
  std::map<BufferId, void*> bound;
  for (const auto& [buffer, address] : options.bind) bound[buffer] = address;
  Graph save;
  Graph restore;
  for (const BufferLayout& part : written_parts(graph)) {
    void* root = bound.contains(part.root) ? bound[part.root] : part.address;
    if (root == nullptr) continue;  // The first run will refuse that.
    void* original = static_cast<std::byte*>(root) + part.offset_bytes;
    copies_.push_back(part.memory == Memory::kDevice ? launcher.allocate(part.size_bytes)
                                                     : allocate_host(part.size_bytes));
    add_copy(save, copies_.back().get(), original, part);
    add_copy(restore, original, copies_.back().get(), part);
  }
  if (copies_.empty()) return;
  restore_ = launcher.prepare(restore);
  launcher.run(save, {.mode = Mode::kSerial,
                      .after_stream = options.after_stream,
                      .after_event = options.after_event});
}

void Snapshot::restore() const {
  if (restore_) launcher_.run(*restore_, {.mode = Mode::kSerial});
}

}  // namespace launcher::explaining
