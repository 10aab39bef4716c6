#include "explain/declared.hpp"

#include <algorithm>
#include <set>

#include "launcher/inspect.hpp"

namespace launcher::explaining {
namespace {

// Sorted by root, so that a join of thousands of tasks is searched quickly.
using Parts = std::vector<BufferLayout>;

struct Declared {
  Parts reads;
  Parts writes;
  std::vector<TaskId> after;
};

Parts parts_of(const Graph& graph, const std::vector<BufferId>& buffers,
               const std::set<BufferId>& scratch) {
  Parts parts;
  for (const BufferId buffer : std::set(buffers.begin(), buffers.end())) {
    if (!scratch.contains(buffer)) parts.push_back(layout_of(graph, buffer));
  }
  std::ranges::sort(parts, {}, &BufferLayout::root);
  return parts;
}

std::size_t bytes_of(const Parts& parts) {
  std::size_t sum = 0;
  for (const BufferLayout& part : parts) sum += part.size_bytes;
  return sum;
}

// A buffer that has bytes in both.
std::optional<BufferId> shared_by(const Parts& first, const Parts& second) {
  const bool swapped = first.size() > second.size();
  const Parts& many = swapped ? first : second;
  for (const BufferLayout& a : swapped ? second : first) {
    for (auto b = std::ranges::lower_bound(many, a.root, {}, &BufferLayout::root);
         b != many.end() && b->root == a.root; ++b) {
      if (a.offset_bytes < b->offset_bytes + b->size_bytes &&
          b->offset_bytes < a.offset_bytes + a.size_bytes) {
        return a.root;
      }
    }
  }
  return std::nullopt;
}

std::optional<BufferId> only_reused(const Declared& earlier, TaskId id, const Declared& later) {
  if (std::ranges::binary_search(later.after, id) || shared_by(earlier.writes, later.reads)) {
    return std::nullopt;
  }
  const auto read = shared_by(earlier.reads, later.writes);
  return read ? read : shared_by(earlier.writes, later.writes);
}

}  // namespace

bool is_as_written(const Timeline& timeline, const Graph& graph) {
  if (timeline.tasks.size() != graph.task_count()) return false;
  for (std::uint32_t task = 0; task < graph.task_count(); ++task) {
    const TimedTask& timed = timeline.tasks[task];
    if (!timed.fused.empty() || timed.id != graph.task_name(TaskId{task})) return false;
  }
  return true;
}

void add_declared(Evidence& evidence, const Graph& graph, std::span<const BufferId> scratch) {
  const std::set<BufferId> ignored(scratch.begin(), scratch.end());
  const PlanSummary plan = describe_plan(graph);
  std::vector<Timeline*> timelines;
  for (Measurement* measurement : {&evidence.serial, &evidence.spread, &evidence.chosen}) {
    if (is_as_written(measurement->timeline, graph)) timelines.push_back(&measurement->timeline);
  }
  std::vector<Declared> tasks;
  for (std::uint32_t task = 0; task < graph.task_count(); ++task) {
    TaskUses uses = uses_of(graph, TaskId{task});
    std::ranges::sort(uses.after);
    tasks.push_back({parts_of(graph, uses.reads, ignored), parts_of(graph, uses.writes, ignored),
                     std::move(uses.after)});

    std::vector<std::uint32_t> parents;
    for (const TaskId parent : plan.tasks[task].depends_on) {
      parents.push_back(static_cast<std::uint32_t>(parent));
      if (const auto buffer = only_reused(tasks[index_of(parent)], parent, tasks[task])) {
        const std::string name = graph.buffer_name(*buffer);
        evidence.reuse_edges.push_back({parents.back(), task, graph.find_buffer(name) ? name : ""});
      }
    }
    for (Timeline* timeline : timelines) {
      TimedTask& timed = timeline->tasks[task];
      timed.depends_on = parents;
      timed.read_bytes = bytes_of(tasks[task].reads);
      timed.written_bytes = bytes_of(tasks[task].writes);
    }
  }
}

}  // namespace launcher::explaining
