#include "plan/memory.hpp"

#include <algorithm>
#include <limits>

#include "graph/edges.hpp"

namespace launcher::plan {
namespace {

using graph::Storage;

// A slot serves sizes up to this factor from its own.
constexpr double kMaxMismatch = 4;
// Bounds the search, so that planning stays linear.
constexpr std::size_t kSlotsTriedPerPath = 16;
// Slots waste room where sizes differ. So this many of the largest tenants may each get an offset
// of its own, which takes comparing every pair.
constexpr std::size_t kMostPacked = 256;
constexpr std::size_t kLeastPackedBytes = std::size_t{1} << 17U;
constexpr std::size_t kPackNone = std::numeric_limits<std::size_t>::max();

std::size_t aligned(std::size_t size_bytes) {
  return (size_bytes + kAlignment - 1) / kAlignment * kAlignment;
}

// Sizes that no machine has must still be refused by the allocator, and so must not wrap.
void add_bytes(std::size_t& total, std::size_t size_bytes) {
  total = std::min(total + size_bytes, std::numeric_limits<std::size_t>::max() / 4);
}

// Of each row's tasks, the last on each path, since the others come before it. A task knows its
// ancestors on only a few paths, so checking such a row against one soon ends.
Adjacency last_on_each_path(const Adjacency& tasks, const Dag& dag) {
  Adjacency kept;
  std::vector<std::uint32_t> last(dag.path_count());
  for (std::size_t row = 0; row < tasks.rows(); ++row) {
    for (const std::uint32_t task : tasks[row]) last[dag.path_of(task)] = task;
    for (const std::uint32_t task : tasks[row]) {
      if (last[dag.path_of(task)] != task) continue;
      kept.push(task);
      last[dag.path_of(task)] = kNone;
    }
    kept.end_row();
  }
  return kept;
}

class MemoryPlanner {
 public:
  /// Tenants of `packed_bytes` or more share no slot, and are packed.
  MemoryPlanner(const graph::Structure& structure, const Dag& dag, std::size_t packed_bytes)
      : structure_(structure),
        dag_(dag),
        packed_bytes_(packed_bytes),
        shareable_(structure.buffers.size()),
        slot_of_(structure.buffers.size(), kNone),
        free_on_path_(dag.path_count()) {
    for (std::size_t i = 0; i < shareable_.size(); ++i) {
      shareable_[i] = structure.buffers[i].storage == Storage::kTemporary;
    }
    plan_.aliases = find_aliases(structure);
    if (!plan_.aliases.all.empty()) source_of_.assign(structure.buffers.size(), kNone);
    for (const Alias& alias : plan_.aliases.all) {
      source_of_[index_of(alias.buffer)] = static_cast<std::uint32_t>(alias.source);
    }
    for (const graph::Output& output : structure.outputs)
      shareable_[root_of(output.buffer)] = false;
    for (const graph::Task& task : structure.tasks) {
      for (const auto* buffers : {&task.writes, &task.reads}) {
        for (const BufferId id : *buffers) {
          if (shareable_[root_of(id)]) uses_.push(root_of(id));
        }
      }
      uses_.end_row();
    }
    users_ = last_on_each_path(uses_.reversed(structure.buffers.size()), dag);
  }

  MemoryPlan plan(std::span<const std::size_t> scratch_bytes) {
    if (std::ranges::any_of(scratch_bytes, [](std::size_t size) { return size != 0; })) {
      scratch_slot_.assign(dag_.size(), kNone);
    }
    for (std::uint32_t task = 0; task < dag_.size(); ++task) {
      const std::uint32_t call = structure_.tasks[task].call;
      visit(task, call == kNone || scratch_slot_.empty() ? 0 : scratch_bytes[call]);
    }
    for (std::size_t i = 0; i < slot_of_.size(); ++i) {
      const graph::Buffer& buffer = structure_.buffers[i];
      const bool ours =
          buffer.storage == Storage::kDeclared || buffer.storage == Storage::kTemporary;
      const bool unused = shareable_[i] && users_[i].empty();
      if (ours && !unused && slot_of_[i] == kNone)
        slot_of_[i] = take(kNone, buffer.size_bytes, buffer.memory);
    }
    assign_offsets();
    return std::move(plan_);
  }

  /// After plan(): the size from which tenants are worth packing, or kPackNone.
  [[nodiscard]] std::size_t size_to_pack() {
    std::ranges::sort(large_sizes_, std::greater());
    const std::size_t least =
        large_sizes_.size() > kMostPacked ? large_sizes_[kMostPacked] + 1 : kLeastPackedBytes;
    return large_sizes_.size() > 2 && large_sizes_[2] >= least ? least : kPackNone;
  }

 private:
  struct Slot {
    std::size_t size_bytes = 0;
    Memory memory = Memory::kDevice;
    // Its latest tenant: a buffer, or kNone for the scratch of `last_user`.
    std::uint32_t buffer = kNone;
    std::uint32_t last_user = kNone;
    std::size_t offset = 0;
    // Set if it is packed, and so has one tenant.
    std::uint32_t first_user = kNone;
  };

  // A use of an alias is a use of its source.
  [[nodiscard]] std::uint32_t root_of(BufferId id) const {
    const auto root = static_cast<std::uint32_t>(structure_.buffer(id).root);
    return source_of_.empty() || source_of_[root] == kNone ? root : source_of_[root];
  }

  void visit(std::uint32_t task, std::size_t scratch_bytes) {
    for (const BufferId id : structure_.tasks[task].writes) {
      const std::uint32_t root = root_of(id);
      if (!shareable_[root] || slot_of_[root] != kNone) continue;
      // Only a write to all of a buffer comes before every other use of it.
      const graph::Buffer& whole = structure_.buffers[root];
      const bool leads = structure_.buffer(id).size_bytes == whole.size_bytes;
      slot_of_[root] = take(leads ? task : kNone, whole.size_bytes, whole.memory);
    }
    if (scratch_bytes != 0) {
      scratch_slot_[task] = take(task, scratch_bytes, Memory::kDevice);
      release(scratch_slot_[task], kNone, task);
    }
    for (const std::uint32_t root : uses_[task]) {
      // It reads a part that nothing wrote, and fusion has dropped the writes to the rest.
      if (slot_of_[root] == kNone) continue;
      if (users_[root].back() == task && slots_[slot_of_[root]].last_user != task) {
        release(slot_of_[root], root, task);
      }
    }
  }

  void release(std::uint32_t slot, std::uint32_t buffer, std::uint32_t task) {
    slots_[slot].buffer = buffer;
    slots_[slot].last_user = task;
    if (slots_[slot].first_user == kNone) free_on_path_[dag_.path_of(task)].push_back(slot);
  }

  [[nodiscard]] bool is_vacant_for(const Slot& slot, std::uint32_t task) const {
    if (slot.last_user >= task || !dag_.precedes(slot.last_user, task)) return false;
    return slot.buffer == kNone ||
           std::ranges::all_of(users_[slot.buffer],
                               [&](std::uint32_t user) { return dag_.precedes(user, task); });
  }

  // The vacant slot nearest in size, taken off its list; or kNone.
  std::uint32_t take_vacant(std::uint32_t task, std::size_t size_bytes, Memory memory) {
    double least_mismatch = kMaxMismatch;
    std::vector<std::uint32_t>* best_list = nullptr;
    std::size_t best = 0;
    for (const std::uint32_t ancestor : dag_.latest_ancestors(task)) {
      if (ancestor == 0) continue;
      auto& list = free_on_path_[dag_.path_of(ancestor - 1)];
      for (std::size_t tried = 0; tried < std::min(list.size(), kSlotsTriedPerPath); ++tried) {
        const std::size_t i = list.size() - 1 - tried;
        const Slot& slot = slots_[list[i]];
        const double mismatch = static_cast<double>(std::max(slot.size_bytes, size_bytes)) /
                                static_cast<double>(std::min(slot.size_bytes, size_bytes));
        if (slot.memory == memory && mismatch < least_mismatch && is_vacant_for(slot, task)) {
          least_mismatch = mismatch;
          best_list = &list;
          best = i;
        }
      }
    }
    if (best_list == nullptr) return kNone;
    const std::uint32_t slot = (*best_list)[best];
    best_list->erase(best_list->begin() + static_cast<std::ptrdiff_t>(best));
    return slot;
  }

  // A slot for something that `task` is the first to use. With kNone, always a new one.
  std::uint32_t take(std::uint32_t task, std::size_t size_bytes, Memory memory) {
    size_bytes = aligned(size_bytes);
    if (memory == Memory::kDevice) add_bytes(plan_.unshared_bytes, size_bytes);
    const bool is_large =
        task != kNone && memory == Memory::kDevice && size_bytes >= kLeastPackedBytes;
    if (is_large) large_sizes_.push_back(size_bytes);
    const bool is_packed = is_large && size_bytes >= packed_bytes_;
    std::uint32_t slot = task == kNone || size_bytes == 0 || is_packed
                             ? kNone
                             : take_vacant(task, size_bytes, memory);
    if (slot == kNone) {
      slot = static_cast<std::uint32_t>(slots_.size());
      slots_.push_back({.memory = memory, .first_user = is_packed ? task : kNone});
    }
    slots_[slot].size_bytes = std::max(slots_[slot].size_bytes, size_bytes);
    return slot;
  }

  // The largest first, each in the lowest gap among those that may be in use beside it.
  void pack() {
    std::vector<Slot*> waiting;
    for (Slot& slot : slots_) {
      if (slot.first_user != kNone) waiting.push_back(&slot);
    }
    std::ranges::stable_sort(waiting, std::greater(), &Slot::size_bytes);
    std::vector<const Slot*> placed;  // By offset.
    std::size_t& block_bytes = plan_.block_bytes[block_of(Memory::kDevice)];
    const auto end_of = [](const Slot* slot) {
      std::size_t end = slot->offset;
      add_bytes(end, slot->size_bytes);
      return end;
    };
    for (Slot* slot : waiting) {
      for (const Slot* other : placed) {
        if (other->offset >= end_of(slot)) break;
        if (!is_vacant_for(*other, slot->first_user) && !is_vacant_for(*slot, other->first_user))
          slot->offset = std::max(slot->offset, end_of(other));
      }
      placed.insert(std::ranges::upper_bound(placed, slot->offset, {}, &Slot::offset), slot);
      block_bytes = std::max(block_bytes, end_of(slot));
    }
  }

  void assign_offsets() {
    pack();
    for (Slot& slot : slots_) {
      if (slot.first_user != kNone) continue;
      std::size_t& block_bytes = plan_.block_bytes[block_of(slot.memory)];
      slot.offset = block_bytes;
      add_bytes(block_bytes, slot.size_bytes);
    }
    const auto offset_of = [&](std::uint32_t slot) {
      return slot == kNone ? 0 : slots_[slot].offset;
    };
    plan_.offsets.resize(slot_of_.size());
    std::ranges::transform(slot_of_, plan_.offsets.begin(), offset_of);
    plan_.scratch_offsets.resize(scratch_slot_.size());
    std::ranges::transform(scratch_slot_, plan_.scratch_offsets.begin(), offset_of);
  }

  const graph::Structure& structure_;
  const Dag& dag_;
  std::size_t packed_bytes_;
  std::vector<std::size_t> large_sizes_;
  std::vector<bool> shareable_;
  std::vector<std::uint32_t> source_of_;
  Adjacency uses_;   // Task to shareable buffers.
  Adjacency users_;  // The reverse, without the users that others imply.
  std::vector<Slot> slots_;
  std::vector<std::uint32_t> slot_of_;
  std::vector<std::uint32_t> scratch_slot_;
  // Slots whose tenant is finished with, by the path of its last user.
  std::vector<std::vector<std::uint32_t>> free_on_path_;
  MemoryPlan plan_;
};

}  // namespace

MemoryPlan plan_memory(const graph::Structure& structure, const Dag& dag,
                       std::span<const std::size_t> scratch_bytes) {
  MemoryPlanner planner(structure, dag, kPackNone);
  MemoryPlan in_slots = planner.plan(scratch_bytes);
  const std::size_t packed_bytes = planner.size_to_pack();
  if (packed_bytes == kPackNone) return in_slots;
  MemoryPlan packed = MemoryPlanner(structure, dag, packed_bytes).plan(scratch_bytes);
  constexpr std::size_t kDevice = block_of(Memory::kDevice);
  return std::move(packed.block_bytes[kDevice] < in_slots.block_bytes[kDevice] ? packed : in_slots);
}

std::vector<std::size_t> scratch_of_bodies(const graph::Structure& structure) {
  std::vector<std::size_t> scratch_bytes(structure.controls.empty() ? 0 : structure.calls.size());
  for (const graph::Task& task : structure.tasks) {
    if (task.control == kNone) continue;
    for (const graph::Nested& body : structure.controls[task.control].bodies) {
      scratch_bytes[task.call] =
          std::max(scratch_bytes[task.call], peak_device_bytes(*body.structure));
    }
  }
  return scratch_bytes;
}

std::size_t peak_device_bytes(const graph::Structure& structure) {
  const Dag dag(graph::infer_edges(structure));
  return plan_memory(structure, dag, scratch_of_bodies(structure))
      .block_bytes[block_of(Memory::kDevice)];
}

}  // namespace launcher::plan
