#pragma once

#include <list>
#include <variant>

#include "program/program_impl.hpp"
#include "runtime/flow.hpp"

namespace launcher::program {

/// What one run of a form needs for itself: memory, and whatever holds its addresses. One job uses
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
    std::unique_ptr<runtime::Flow> flow;
    /// As Schedule::rounds: the bodies that the host runs.
    std::vector<std::vector<Armed>> bodies;

    [[nodiscard]] device::Event& before(std::size_t task) const { return *stamps[2 * task]; }
    [[nodiscard]] device::Event& after(std::size_t task) const { return *stamps[(2 * task) + 1]; }
  };

  /// Throws kOutOfMemory. `device_bytes` counts the memory while it is held. If the first
  /// run's `bindings` lend it memory, it takes none of the device's until a run needs that.
  Instance(const Form& form, const Bindings& bindings, device::Device& device,
           std::atomic<std::size_t>& device_bytes);
  /// For a body of one of the tasks of `around`, which gives it its addresses and device memory.
  Instance(const Form& form, const Instance& around);
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;
  ~Instance();

  void bind(const Form& form, const Bindings& bindings);
  [[nodiscard]] void* address(BufferId buffer) const { return addresses_[index_of(buffer)]; }
  [[nodiscard]] std::size_t size_bytes() const noexcept { return size_bytes_; }
  [[nodiscard]] bool only_borrows() const noexcept { return only_borrows_; }
  /// What a task has left since the last call, or 0: see graph/alarm.hpp. No task may be running.
  std::uintptr_t take_alarm_mark() noexcept;

  // These are for a form with loops or branches, and go by Task::control.

  /// Clears what an earlier run left. No task may be running.
  void reset_loops() noexcept;
  [[nodiscard]] device::Signals& signals() const noexcept { return *signals_; }
  [[nodiscard]] device::LoopStatus& status(std::size_t control) const noexcept {
    return words_[control].status;
  }
  /// Pinned memory for the host to read a condition from.
  [[nodiscard]] void* condition_copy(std::size_t control) const noexcept {
    return &words_[control].condition;
  }
  [[nodiscard]] const Instance& body(std::size_t control, std::size_t which) const {
    return *bodies_[control][which];
  }
  /// With the task's own condition, and its notes in device memory.
  [[nodiscard]] device::Decision decision(const Form& form, std::uint32_t task) const;

  /// Calls the task's function, or enqueues its copy, which must not be of pageable memory.
  /// `context` brings the stream and the worker.
  void launch_task(const Form& form, std::uint32_t index, TaskContext context) const;

  /// What arm() made earlier for this schedule and these bindings, or null.
  Armed* find_armed(const Schedule& schedule, const Bindings& bindings, bool traced);
  /// Builds the flow graph, and records the segments on the stream of `context`. Throws, naming the
  /// task, if they cannot be recorded. It may drop what was armed before, so it must not be called
  /// from inside a flow graph's node.
  Armed& arm(const Form& form, std::shared_ptr<const Schedule> schedule, runtime::Workers& workers,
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
  struct ControlWords {
    device::LoopStatus status;
    std::uint64_t condition = 0;
  };

  void allocate_on_host(const Form& form);
  void place_bodies(const Form& form);
  [[nodiscard]] Armed make_armed(const Form& form, std::shared_ptr<const Schedule> schedule,
                                 runtime::Workers& workers, const TaskContext& context,
                                 bool traced) const;
  struct Recorder;
  [[nodiscard]] device::RecordingScript script_for(const Form& form,
                                                   std::shared_ptr<const plan::Segment> segment,
                                                   Recorder& recorder) const;
  void take_device_block(const Form& form);
  void place_buffers(const Form& form);
  void place_views(const graph::Structure& structure);
  [[nodiscard]] std::unique_ptr<device::Recording> record(const Form& form,
                                                          const plan::Segment& segment,
                                                          const TaskContext& context,
                                                          const Armed& armed) const;

  device::Device& device_;
  std::atomic<std::size_t>& device_bytes_;
  std::size_t size_bytes_ = 0;
  std::size_t counted_bytes_ = 0;
  std::array<std::shared_ptr<void>, plan::kMemoryKinds> blocks_;
  /// Its own, or the one that is lent.
  void* device_block_ = nullptr;
  bool only_borrows_ = true;
  /// A body uses the signals of the run's own instance.
  std::shared_ptr<void> pinned_words_;
  device::Signals* signals_ = nullptr;
  ControlWords* words_ = nullptr;
  std::vector<std::vector<std::unique_ptr<Instance>>> bodies_;
  std::vector<void*> addresses_;
  Bindings bindings_;
  std::list<Armed> armed_;  // Newest first, at most kMaxBindings and a few.
};

}  // namespace launcher::program
