#pragma once

#include <list>
#include <variant>

#include "exec/compiled.hpp"
#include "exec/flow.hpp"

namespace launcher::exec {

/// What one run of a plan needs for itself: memory, and whatever holds its addresses. One job uses
/// it at a time, and leaves it for the next.
class Instance {
 public:
  /// What a declared buffer is known to hold. An array is known by its bytes, which never change.
  using Held = std::variant<std::monostate, Fill, Random, std::weak_ptr<const void>>;

  /// A schedule made ready to launch with this memory.
  struct Armed {
    std::shared_ptr<const Schedule> schedule;
    /// Empty unless there are recordings.
    Bindings bindings;
    /// Timed events before and after each task, if it is for traced runs.
    std::vector<std::unique_ptr<device::Event>> stamps;
    bool traced = false;
    /// By step.
    std::vector<std::unique_ptr<device::Recording>> recordings;
    /// Null for a plan of one chain.
    std::unique_ptr<Flow> flow;

    [[nodiscard]] device::Event& before(std::size_t task) const { return *stamps[2 * task]; }
    [[nodiscard]] device::Event& after(std::size_t task) const { return *stamps[(2 * task) + 1]; }
  };

  /// Throws kOutOfMemory. `device_bytes` counts the memory while it is held.
  Instance(const Compiled& compiled, device::Device& device,
           std::atomic<std::size_t>& device_bytes);
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance();

  void bind(const Compiled& compiled, const Bindings& bindings);
  [[nodiscard]] void* address(BufferId buffer) const { return addresses_[index_of(buffer)]; }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return size_bytes_; }
  /// What a task has left since the last call, or 0: see graph/alarm.hpp. No task may be running.
  std::uintptr_t take_alarm_mark() noexcept;

  /// Calls the task's function, or enqueues its copy, which must not be of pageable memory.
  /// `context` brings the stream and the worker.
  void launch_task(const Compiled& compiled, std::uint32_t index, TaskContext context) const;

  /// What arm() made earlier for this schedule and these bindings, or null.
  Armed* find_armed(const Schedule& schedule, const Bindings& bindings, bool traced);
  /// Builds the flow graph, and records the segments on the stream of `context`. Throws, naming the
  /// task, if they cannot be recorded. It may drop what was armed before, so it must not be called
  /// from inside a flow graph's node.
  Armed& arm(const Compiled& compiled, std::shared_ptr<const Schedule> schedule, Workers& workers,
             const TaskContext& context, bool traced);

  /// Launches a schedule that is one recording on a stream of the caller's, after the last such.
  void replay_on(const Armed& armed, Stream stream);

  /// Follows the last replay_on(), if there was one. A job waits for it, and so does the
  /// destructor.
  std::unique_ptr<device::Event> last_replay;
  /// By buffer.
  std::vector<Held> held;
  /// Set while every buffer that no task writes holds these contents.
  std::weak_ptr<const std::vector<Contents>> holds_all_of;

 private:
  void place_views(const graph::Structure& structure);
  std::unique_ptr<device::Recording> record(const Compiled& compiled, const plan::Segment& segment,
                                            const TaskContext& context, const Armed& armed);

  device::Device& device_;
  std::atomic<std::size_t>& device_bytes_;
  std::size_t size_bytes_ = 0;
  std::size_t counted_bytes_ = 0;
  std::array<std::shared_ptr<void>, plan::kMemoryKinds> blocks_;
  std::shared_ptr<void> alarm_word_;
  std::vector<void*> addresses_;
  Bindings bindings_;
  std::list<Armed> armed_;  // Newest first, at most kMaxBindings and a few.
};

/// Whether two pointers, weak or not, are or were to the same object.
template <typename A, typename B>
bool same_owner(const A& a, const B& b) noexcept {
  return !a.owner_before(b) && !b.owner_before(a);
}

}  // namespace launcher::exec
