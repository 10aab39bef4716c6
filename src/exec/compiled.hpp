#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>

#include "device/device.hpp"
#include "exec/fused_form.hpp"
#include "exec/tuner.hpp"
#include "plan/memory.hpp"
#include "sync/brief_mutex.hpp"

namespace launcher::exec {

/// The addresses of a graph's external buffers, in the order of Compiled::externals().
using Bindings = std::vector<void*>;

/// A recording holds its addresses. This many sets of them are remembered for a plan.
inline constexpr std::size_t kMaxBindings = 8;

/// How one run is to go.
struct Approach {
  std::shared_ptr<const Schedule> schedule;
  /// `auto` chose it, and wants its time.
  bool is_trial = false;
  bool settled = false;
  /// Time each task.
  bool profile = false;
  /// Why it is not what was asked for.
  std::string note;
};

/// What every run of one structure shares: loaded operations, plans, and what has been measured.
/// Any thread may call it.
class Compiled {
 public:
  /// Throws, naming the task, if an operation cannot be prepared, and kStopping once `stop` is set.
  Compiled(std::shared_ptr<const graph::Structure> structure, device::Device& device,
           const std::atomic<bool>* stop = nullptr);

  [[nodiscard]] const graph::Structure& structure() const noexcept { return *structure_; }
  /// No Graph holds the structure any more.
  [[nodiscard]] bool is_orphan() const noexcept { return holder_->use_count() == 1; }
  /// However many of these there are, they do not keep it from being an orphan.
  [[nodiscard]] std::shared_ptr<const graph::Structure> share_structure() const {
    return {holder_, structure_};
  }
  [[nodiscard]] FusedForm& fused_form() noexcept { return fused_form_; }
  [[nodiscard]] const plan::Dag& dag() const noexcept { return dag_; }
  [[nodiscard]] const plan::MemoryPlan& memory() const noexcept { return memory_; }
  [[nodiscard]] const std::vector<BufferId>& externals() const noexcept { return externals_; }
  /// The declared buffers that tasks write, which every run must therefore set afresh.
  [[nodiscard]] const std::vector<BufferId>& rewritten() const noexcept { return rewritten_; }
  [[nodiscard]] bool has_declared_buffers() const noexcept { return has_declared_buffers_; }
  /// See graph/alarm.hpp.
  [[nodiscard]] bool has_alarm() const noexcept { return has_alarm_; }
  /// About what it keeps in host memory, with its fused twin.
  [[nodiscard]] std::size_t host_bytes() const;
  [[nodiscard]] const TaskFunction& function(const graph::Task& task) const noexcept {
    return task.call == graph::kNone ? structure_->functions[task.function]
                                     : operations_[task.call].launch;
  }

  /// Returns whether recent runs had the same. Throws kInvalidArgument if one is missing or
  /// misaligned, or if two overlap and one is written, since no edge would order their users.
  bool admit(const Bindings& bindings);

  /// Leaves the schedule null if it has yet to be made and `may_plan` is false.
  Approach choose(Mode mode, bool known_bindings, bool may_plan);
  /// `task_times_us` is empty unless the run was profiled.
  void report(const Approach& approach, double elapsed_us, std::span<const float> task_times_us);
  /// After a few of these, replay is no longer tried.
  void report_failed_recording(const std::string& note);
  /// The time of the variant that `auto` has settled on, if it has.
  [[nodiscard]] std::optional<double> settled_us(bool known_bindings);
  /// Those of its fused twin too.
  [[nodiscard]] std::vector<Trial> trials();
  /// Whether its last run was so short that launching far ahead cannot delay a cancel.
  [[nodiscard]] bool is_known_short() const noexcept { return known_short_; }

 private:
  void prepare_operations(device::Device& device, const std::atomic<bool>* stop);
  void rule_out_twins();
  void rule_out_replay();

  std::shared_ptr<const std::shared_ptr<const graph::Structure>> holder_;
  const graph::Structure* structure_;
  std::vector<PreparedOp> operations_;
  plan::Dag dag_;
  plan::MemoryPlan memory_;
  std::vector<BufferId> externals_;
  std::vector<BufferId> rewritten_;
  bool has_declared_buffers_ = false;
  bool has_alarm_ = false;
  std::size_t host_bytes_ = 0;
  std::atomic<bool> known_short_ = false;
  FusedForm fused_form_;

  BriefMutex mutex_;
  // The rest is under mutex_.
  Replayability replay_;
  int failed_recordings_ = 0;
  std::shared_ptr<const std::vector<plan::Weight>> weights_;
  enum class Evidence : std::uint8_t { kGuess, kWholeRun, kProfile } evidence_ = Evidence::kGuess;
  std::array<std::shared_ptr<const Schedule>, kVariants> schedules_;
  Tuner tuner_;
  std::deque<Bindings> recent_bindings_;  // Newest first, at most kMaxBindings.
};

/// A prepared graph: a structure, and one set of data for it.
struct Loaded {
  Loaded(std::shared_ptr<Compiled> plan, std::shared_ptr<const std::vector<Contents>> data,
         std::string called, std::weak_ptr<const void> executor)
      : compiled(std::move(plan)),
        contents(std::move(data)),
        name(std::move(called)),
        owner(std::move(executor)) {}

  std::shared_ptr<Compiled> compiled;
  std::shared_ptr<const std::vector<Contents>> contents;
  std::string name;
  /// The executor that prepared it.
  std::weak_ptr<const void> owner;

  /// The same data for the plan's fused twin, which must exist. Any thread may call it.
  [[nodiscard]] const std::shared_ptr<const Loaded>& fused() const;

  mutable std::once_flag fused_once;
  mutable std::shared_ptr<const Loaded> fused_twin;
};

}  // namespace launcher::exec
