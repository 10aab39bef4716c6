#include "graph/edges.hpp"

#include <map>

namespace launcher::graph {
namespace {

// Who last used a range of bytes.
struct History {
  std::uint32_t writer = kNone;
  // The newest reader since that write, as an index into EdgeFinder::readers_.
  std::uint32_t readers = kNone;
};

class EdgeFinder {
 public:
  explicit EdgeFinder(const Structure& structure)
      : structure_(structure),
        whole_(structure.buffers.size()),
        last_dependent_(structure.tasks.size(), kNone) {}

  Adjacency find() && {
    for (task_ = 0; task_ < structure_.tasks.size(); ++task_) {
      const Task& task = structure_.tasks[task_];
      for (const BufferId id : task.reads) read(structure_.buffer(id));
      for (const BufferId id : task.writes) write(structure_.buffer(id));
      for (const TaskId earlier : task.after) depend_on(static_cast<std::uint32_t>(earlier));
      edges_.end_row();
    }
    return std::move(edges_);
  }

 private:
  // Lists share their tails, so cutting a range in two copies nothing.
  struct Reader {
    std::uint32_t task;
    std::uint32_t older;
  };
  // Each entry covers the bytes from its key up to the next key.
  using Ranges = std::map<std::size_t, History>;

  void depend_on(std::uint32_t earlier) {
    if (earlier == kNone || earlier == task_ || last_dependent_[earlier] == task_) return;
    last_dependent_[earlier] = task_;
    edges_.push(earlier);
  }

  void read(History& history) {
    depend_on(history.writer);
    readers_.push_back({task_, history.readers});
    history.readers = static_cast<std::uint32_t>(readers_.size() - 1);
  }

  void write(History& history) {
    if (history.readers == kNone) depend_on(history.writer);
    for (auto i = history.readers; i != kNone; i = readers_[i].older) depend_on(readers_[i].task);
    history = {task_, kNone};
  }

  static Ranges::iterator cut(Ranges& ranges, std::size_t offset_bytes) {
    const auto next = ranges.lower_bound(offset_bytes);
    if (next != ranges.end() && next->first == offset_bytes) return next;
    const History covering = next == ranges.begin() ? History{} : std::prev(next)->second;
    return ranges.emplace_hint(next, offset_bytes, covering);
  }

  void read(const Buffer& buffer) {
    if (!structure_.buffer(buffer.root).has_views) {
      read(whole_[index_of(buffer.root)]);
      return;
    }
    Ranges& ranges = parts_[buffer.root];
    const auto end = cut(ranges, buffer.offset_bytes + buffer.size_bytes);
    for (auto range = cut(ranges, buffer.offset_bytes); range != end; ++range) read(range->second);
  }

  void write(const Buffer& buffer) {
    if (!structure_.buffer(buffer.root).has_views) {
      write(whole_[index_of(buffer.root)]);
      return;
    }
    Ranges& ranges = parts_[buffer.root];
    const auto end = cut(ranges, buffer.offset_bytes + buffer.size_bytes);
    const auto first = cut(ranges, buffer.offset_bytes);
    for (auto range = first; range != end; ++range) write(range->second);
    if (first != end) ranges.erase(std::next(first), end);
  }

  const Structure& structure_;
  std::uint32_t task_ = 0;
  std::vector<History> whole_;
  std::unordered_map<BufferId, Ranges> parts_;
  std::vector<Reader> readers_;
  std::vector<std::uint32_t> last_dependent_;
  Adjacency edges_;
};

}  // namespace

Adjacency infer_edges(const Structure& structure) { return EdgeFinder(structure).find(); }

}  // namespace launcher::graph
