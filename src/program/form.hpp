#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "device/device.hpp"
#include "plan/memory.hpp"
#include "plan/schedule.hpp"
#include "program/bindings.hpp"
#include "sync/brief_mutex.hpp"
#include "tune/variant_search.hpp"

namespace launcher::program {

using plan::Schedule;
using plan::Variant;

/// A loop's or a branch's scratch holds its device::LoopNotes, and from here on its body's memory.
inline constexpr std::size_t kBodyOffsetBytes = 256;

/// A graph as written, or as some passes have left it, planned and with its operations loaded.
/// Any thread may call it.
class Form : public std::enable_shared_from_this<Form> {
 public:
  /// Throws, naming the task, if an operation cannot be prepared, and kStopping once `stop` is set.
  Form(std::shared_ptr<const graph::Structure> structure, device::Device& device,
       const std::atomic<bool>* stop = nullptr);

  [[nodiscard]] const graph::Structure& structure() const noexcept { return *structure_; }
  [[nodiscard]] const plan::Dag& dag() const noexcept { return dag_; }
  [[nodiscard]] const plan::MemoryPlan& memory() const noexcept { return memory_; }
  [[nodiscard]] std::size_t device_bytes() const noexcept {
    return memory_.block_bytes[plan::block_of(Memory::kDevice)];
  }
  /// Where the memory that is lent to a run starts, if it can be used; else null.
  [[nodiscard]] void* lent_block(const Bindings& bindings) const noexcept;
  /// The same in every form of a graph.
  [[nodiscard]] const std::vector<BufferId>& externals() const noexcept { return externals_; }
  /// The declared buffers that tasks write, which every run must therefore set afresh.
  [[nodiscard]] const std::vector<BufferId>& overwritten() const noexcept { return overwritten_; }
  [[nodiscard]] bool has_declared_buffers() const noexcept { return has_declared_buffers_; }
  /// See graph/alarm.hpp.
  [[nodiscard]] bool has_alarm() const noexcept { return has_alarm_; }
  /// About what it keeps in host memory.
  [[nodiscard]] std::size_t host_bytes() const noexcept { return host_bytes_; }
  [[nodiscard]] const TaskFunction& function(const graph::Task& task) const noexcept {
    return task.call == graph::kNone ? structure_->functions[task.function]
                                     : operations_[task.call].launch;
  }
  /// The bodies of a loop or a branch, by Task::control.
  [[nodiscard]] const std::vector<std::shared_ptr<Form>>& bodies(std::size_t control) const {
    return bodies_[control];
  }
  /// All of its tasks as one segment, for a form that is a body.
  [[nodiscard]] plan::Segment as_segment(Variant variant);
  /// Whether it has a loop that a replay can run without the host, which no other mode can match.
  [[nodiscard]] bool prefers_replay();

  /// That of kThreads for a replay that is not possible. Null if it has yet to be made and
  /// `may_plan` is false. A `traced` run leaves its loops to the host, since a conditional node's
  /// body cannot hold events.
  std::shared_ptr<const Schedule> schedule(Variant variant, bool may_plan, bool traced = false);
  /// Why less is replayed than a caller might expect, or nothing.
  [[nodiscard]] std::string replay_note();
  /// The variants that cannot work, or are the same as another.
  [[nodiscard]] tune::VariantSet pointless_variants();
  /// After a few of these, replay is no longer possible.
  void report_failed_recording(const std::string& note);

  /// Whether its tasks' times would help to place them, and have yet to be taken.
  [[nodiscard]] bool wants_profile() const noexcept;
  /// `task_times_us` is empty unless the run was profiled.
  void report(double elapsed_us, std::span<const float> task_times_us);
  /// Whether its last run was so short that launching far ahead cannot delay a cancel.
  [[nodiscard]] bool is_known_short() const noexcept { return known_short_; }

 private:
  enum class Evidence : std::uint8_t { kGuess, kWholeRun, kProfile };

  void compile_ahead(device::Device& device, const std::atomic<bool>* stop);
  void prepare_operations(device::Device& device, const std::atomic<bool>* stop);
  void prepare_bodies(device::Device& device, const std::atomic<bool>* stop);
  std::shared_ptr<const Schedule> plan_schedule(Variant variant,
                                                std::span<const plan::Weight> weights, bool traced);
  /// With `on_one_stream`, no body gets streams of its own.
  void plan_rounds(Schedule& schedule, bool traced, bool on_one_stream);

  std::shared_ptr<const graph::Structure> structure_;
  std::vector<PreparedOp> operations_;
  std::vector<std::vector<std::shared_ptr<Form>>> bodies_;
  plan::Dag dag_;
  plan::MemoryPlan memory_;
  std::vector<BufferId> externals_;
  std::vector<BufferId> overwritten_;
  bool has_declared_buffers_ = false;
  bool has_alarm_ = false;
  bool has_recordable_loop_ = false;
  bool is_on_cpu_;
  bool can_open_bodies_ = false;
  std::size_t host_bytes_ = 0;
  std::atomic<bool> known_short_ = false;

  BriefMutex mutex_;
  // The rest is changed under mutex_.
  plan::Replayability replay_;
  int failed_recordings_ = 0;
  std::shared_ptr<const std::vector<plan::Weight>> weights_;
  std::atomic<Evidence> evidence_ = Evidence::kGuess;
  /// By variant, and then again for traced runs.
  std::array<std::shared_ptr<const Schedule>, 2 * plan::kVariants> schedules_;
};

}  // namespace launcher::program
