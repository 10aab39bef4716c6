#include "passes/fuse/groups.hpp"

#include <algorithm>
#include <bitset>
#include <numeric>
#include <set>
#include <utility>

#include "codegen/source.hpp"
#include "passes/fuse/fuse.hpp"
#include "plan/aliases.hpp"
#include "plan/dag.hpp"

namespace launcher::passes::fuse {
namespace {

// These bound the work for each task, so that the pass stays linear.
constexpr std::size_t kMaxGroupTasks = 32;
constexpr std::ptrdiff_t kMaxUsersSearched = 256;
constexpr std::size_t kMaxEdges = 256;
// Each task in a group pays for this much looking for the next, in edges and tasks looked at. Only
// a densely connected graph spends it all, and its group then stays as it is.
constexpr std::int64_t kEffortPerTask = 16384;
constexpr std::int64_t kEffortPerMergedTask = 32;

// Ascending.
using Tasks = std::vector<std::uint32_t>;

bool holds(const Tasks& tasks, std::uint32_t task) {
  return std::ranges::binary_search(tasks, task);
}

graph::Adjacency users_of_roots(const graph::Structure& structure) {
  graph::Adjacency roots;
  for (const graph::Task& task : structure.tasks) {
    for (const auto* buffers : {&task.reads, &task.writes}) {
      for (const BufferId id : *buffers) {
        roots.push(static_cast<std::uint32_t>(structure.buffer(id).root));
      }
    }
    roots.end_row();
  }
  return roots.reversed(structure.buffers.size());
}

// Groups grow backwards from their last task, and a task only ever moves later, to that place.
class Grouper {
 public:
  Grouper(const graph::Structure& structure, const graph::Adjacency& edges,
          std::vector<std::unique_ptr<const Mapping>> mappings, Around around)
      : structure_(structure),
        around_(around),
        mappings_(std::move(mappings)),
        parents_(edges),
        children_(edges.reversed(edges.rows())),
        users_(users_of_roots(structure)),
        dag_(edges),
        place_(edges.rows()),
        is_output_(structure.buffers.size()),
        first_writers_(structure.buffers.size(), graph::kNone),
        after_core_(edges.rows(), around == Around::kNothing ? 0 : kMaxGroupTasks) {
    for (std::uint32_t task = 0; task < edges.rows(); ++task) {
      for (const BufferId id : structure.tasks[task].writes) {
        std::uint32_t& first = first_writers_[index_of(structure.buffer(id).root)];
        first = std::min(first, task);
      }
      if (!mappings_[task]) continue;
      gathers_ += mappings_[task]->formula().motion == Motion::kGather ? 1 : 0;
      if (mappings_[task]->formula().core != Core::kNone) after_core_[task] = 0;
      for (const std::uint32_t parent : edges[task]) {
        after_core_[task] = std::min(after_core_[task], after_core_[parent] + 1);
      }
    }
    std::iota(place_.begin(), place_.end(), 0);
    for (const graph::Output& output : structure.outputs) {
      is_output_[index_of(structure.buffer(output.buffer).root)] = true;
    }
  }

  std::vector<Group> find(const std::atomic<bool>* stop) && {
    const std::vector<bool> is_idle = plan::find_aliases(structure_).is_idle;
    std::vector<Group> groups;
    for (std::uint32_t last = dag_.size(); last-- > 0;) {
      if (stop != nullptr && *stop) return {};
      if (!is_free(last) || after_core_[last] == kMaxGroupTasks) continue;
      std::optional<Group> group = grow(last);
      // A task by itself gains from our kernel only if its own cannot be launched early, or if
      // it may be batched with other gathers.
      const bool is_of_several =
          gathers_ >= kLeastBatched && mappings_[last]->formula().motion == Motion::kGather;
      if (!group || !is_worth_it(group->kernel) ||
          (group->tasks.size() == 1 && structure_.tasks[last].traits.early_launch &&
           !is_of_several)) {
        continue;
      }
      // Views that need no copy are better left without a kernel.
      const auto is_free_view = [&](std::uint32_t task) -> bool { return is_idle[task]; };
      if (!is_idle.empty() && std::ranges::all_of(group->tasks, is_free_view)) continue;
      for (const std::uint32_t task : group->tasks) place_[task] = last;
      groups.push_back(std::move(*group));
    }
    std::ranges::reverse(groups);
    return groups;
  }

 private:
  [[nodiscard]] bool is_worth_it(const Kernel& kernel) const {
    if (kernel.products) return codegen::beats_library(kernel, around_ == Around::kConvolutions);
    if (around_ == Around::kNothing) return true;
    using enum codegen::RowRoom;
    return kernel.reduced_dimensions != 0 &&
           codegen::room_for_rows(kernel) == (around_ == Around::kLongRows ? kCluster : kBlock);
  }

  [[nodiscard]] bool is_free(std::uint32_t task) const {
    return mappings_[task] && place_[task] == task && parents_[task].size() <= kMaxEdges &&
           children_[task].size() <= kMaxEdges;
  }

  [[nodiscard]] std::optional<Group> grow(std::uint32_t last) {
    effort_left_ = kEffortPerTask;
    std::optional<Group> group = try_merge({last});
    if (!group) return group;
    // The latest first, so that a task is tried once all of its readers have been.
    std::set<std::uint32_t, std::greater<>> candidates(parents_[last].begin(),
                                                       parents_[last].end());
    while (!candidates.empty() && effort_left_ > 0) {
      const std::uint32_t candidate = candidates.extract(candidates.begin()).value();
      Tasks tasks = group->tasks;
      if (holds(tasks, candidate) || !add_with_followers(tasks, candidate) ||
          delays_others(tasks)) {
        continue;
      }
      std::optional<Group> larger = try_merge(tasks);
      if (!larger) continue;
      for (const std::uint32_t task : tasks) {
        if (holds(group->tasks, task)) continue;
        effort_left_ += kEffortPerTask;
        candidates.insert(parents_[task].begin(), parents_[task].end());
      }
      group = std::move(larger);
    }
    return group;
  }

  // Whatever follows a task and comes before the group's place must move there with it.
  bool add_with_followers(Tasks& tasks, std::uint32_t task) {
    if (!is_free(task) || tasks.size() == kMaxGroupTasks) return false;
    const std::uint32_t last = tasks.back();
    const auto all = children_[task];
    const std::span children(all.begin(), std::ranges::upper_bound(all, last));
    const auto must_move = [&](std::uint32_t child) { return place_[child] <= last; };
    effort_left_ -= std::ssize(children);
    if (std::cmp_greater_equal(std::ranges::count_if(children, must_move), kMaxGroupTasks)) {
      return false;
    }
    tasks.insert(std::ranges::upper_bound(tasks, task), task);
    return std::ranges::all_of(children, [&](std::uint32_t child) {
      return !must_move(child) || holds(tasks, child) || add_with_followers(tasks, child);
    });
  }

  // Whether some task outside would have to wait for an input of the group that it does not need.
  // Also true if there is no effort left to find out.
  [[nodiscard]] bool delays_others(const Tasks& tasks) {
    std::array<std::bitset<kMaxGroupTasks>, kMaxGroupTasks> needs{};
    for (std::size_t i = 0; i < tasks.size(); ++i) {
      needs[i].set(i);
      effort_left_ -= std::ssize(parents_[tasks[i]]) + std::ssize(children_[tasks[i]]);
      for (const std::uint32_t parent : parents_[tasks[i]]) {
        const auto found = std::ranges::lower_bound(tasks, parent);
        if (*found == parent) needs[i] |= needs[static_cast<std::size_t>(found - tasks.begin())];
      }
      for (const std::uint32_t child : children_[tasks[i]]) {
        if (holds(tasks, child)) continue;
        effort_left_ -= std::ssize(tasks);
        if (effort_left_ <= 0) return true;
        for (std::size_t other = 0; other < tasks.size(); ++other) {
          if (!needs[i][other] && !can_wait_for(child, tasks[other], tasks)) return true;
        }
      }
    }
    return false;
  }

  [[nodiscard]] bool can_wait_for(std::uint32_t outsider, std::uint32_t member,
                                  const Tasks& tasks) {
    const auto is_awaited = [&](std::uint32_t task) {
      --effort_left_;
      return dag_.precedes(task, outsider) || dag_.precedes(task, place_[outsider]);
    };
    if (is_awaited(member)) return true;
    return !structure_.tasks[outsider].notify &&
           std::ranges::all_of(parents_[member], [&](std::uint32_t parent) {
             return holds(tasks, parent) || is_awaited(parent);
           });
  }

  // Whether anything but the group may see what `task` writes.
  [[nodiscard]] bool is_needed(std::uint32_t task, const Tasks& tasks) {
    const Mapping& mapping = *mappings_[task];
    const auto overwrites = [&](std::uint32_t other) {
      return other > task && mappings_[other] && mappings_[other]->overwrites(mapping);
    };
    if (std::ranges::any_of(tasks, overwrites)) return false;
    const std::size_t root = index_of(mapping.written().root);
    if (structure_.buffers[root].storage != graph::Storage::kTemporary || is_output_[root]) {
      return true;
    }
    const auto is_written_here = [&](BufferId id) {
      return extent_of(structure_.buffer(id)).overlaps(mapping.written());
    };
    const auto users = users_[root];
    const auto first = std::ranges::upper_bound(users, task);
    for (auto user = first; user != users.end(); ++user) {
      if (user - first == kMaxUsersSearched) return true;
      if (holds(tasks, *user)) continue;
      const std::vector<BufferId>& reads = structure_.tasks[*user].reads;
      effort_left_ -= std::ssize(reads);
      if (reads.size() > kMaxEdges || std::ranges::any_of(reads, is_written_here)) return true;
      if (overwrites(*user)) return false;
    }
    return false;
  }

  [[nodiscard]] std::optional<Group> try_merge(const Tasks& tasks) {
    effort_left_ -= kEffortPerMergedTask * std::ssize(tasks);
    std::vector<Member> members;
    members.reserve(tasks.size());
    for (const std::uint32_t task : tasks) {
      members.push_back({task, mappings_[task].get(), is_needed(task, tasks)});
    }
    return merge(structure_, members, first_writers_);
  }

  const graph::Structure& structure_;
  Around around_;
  std::vector<std::unique_ptr<const Mapping>> mappings_;
  const graph::Adjacency& parents_;
  graph::Adjacency children_;
  graph::Adjacency users_;  // By root buffer.
  plan::Dag dag_;
  std::vector<std::uint32_t> place_;  // By task: the last task of its group, or else itself.
  std::vector<bool> is_output_;
  std::vector<std::uint32_t> first_writers_;  // By root buffer.
  // By task: how many tasks that can be fused lead to it from a core, up to kMaxGroupTasks.
  std::vector<std::size_t> after_core_;
  std::size_t gathers_ = 0;
  std::int64_t effort_left_ = 0;  // For the group that is growing.
};

}  // namespace

std::vector<Group> find_groups(const graph::Structure& structure, const graph::Adjacency& edges,
                               const std::atomic<bool>* stop, Around around) {
  constexpr std::array<bool (*)(const Formula&), 5> kCores{
      [](const Formula& formula) { return formula.core == Core::kNone; },
      [](const Formula& formula) {
        return formula.core == Core::kProduct && !formula.is_convolution;
      },
      [](const Formula& formula) { return formula.is_convolution; },
      [](const Formula& formula) { return formula.has_rows(); },
      [](const Formula& formula) {
        return formula.has_rows() && formula.length > codegen::kLongestRowInBlock;
      }};
  const auto is_core = kCores.at(static_cast<std::size_t>(around));
  auto mappings = find_mappings(structure, is_core);
  const auto has_core = [&](const auto& mapping) { return mapping && is_core(mapping->formula()); };
  if (std::ranges::none_of(mappings, has_core)) return {};
  return Grouper(structure, edges, std::move(mappings), around).find(stop);
}

}  // namespace launcher::passes::fuse
