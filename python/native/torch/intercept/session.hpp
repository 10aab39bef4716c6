// Live launching: a function's Python runs, and its operators are answered at once and queued.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "launcher/job.hpp"
#include "torch/compat/keys.hpp"
#include "torch/intercept/lane.hpp"
#include "torch/intercept/listener.hpp"
#include "torch/operators/survey.hpp"

namespace launcher::pytorch {

/// What became of the operators of one live call, or of one backward pass.
struct Tally {
  std::size_t deferred = 0;
  /// Those among them that were launched as parts of graphs.
  std::size_t in_stretches = 0;
  /// Those that replayed parts of the call stood for.
  std::size_t in_parts = 0;
  /// Those that ran at once because their layouts were new.
  std::size_t first_sights = 0;
  /// Those that ran at once because their tensors were not plain.
  std::size_t odd = 0;
  /// How long the worker spent on them, and how long the caller waited for it.
  Clock::duration launching{};
  Clock::duration waiting{};
  /// What had to wait for the queue, and how often.
  std::map<std::string_view, std::size_t> barriers;
};

/// What one function's live calls have shown. The caller that has the lane may change it.
class Habits {
 public:
  /// `may_give_up` lets calls run eagerly while that measures faster.
  Habits(Mode mode, Fusion fusion, bool may_give_up);
  Habits(const Habits&) = delete;
  Habits& operator=(const Habits&) = delete;
  ~Habits();

  /// Whether the next call should be live. Any thread that has the GIL may call it.
  bool is_worth_a_call();
  /// `gain` is how much longer eager would have taken.
  void report(Clock::duration gain);
  [[nodiscard]] bool has_given_up() const noexcept { return rest_calls_ != 0; }
  void try_again() noexcept { rest_calls_ = 0; }

  /// Whether kernels of ours may stand for PyTorch's.
  bool may_fuse;
  bool uses_gpu = false;
  Tally last_call;
  Tally last_backward;
  std::unique_ptr<Stretches> stretches;

 private:
  static constexpr int kFirstRestCalls = 64;

  bool may_give_up_;
  int reports_ = 0;
  int losses_ = 0;
  Clock::duration gain_{};
  int rest_calls_ = 0;
  int next_rest_calls_ = kFirstRestCalls;
};

/// One thread's live call. The operators of that thread come here, from the dispatcher.
class Session {
 public:
  static Session* current() noexcept;
  /// Whether a call may be live or recorded on this thread now. If not, it is to run eagerly.
  static bool is_possible();

  /// If another thread has the lane, this one's operators run at once.
  explicit Session(Habits& habits);
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  /// Launches what is left, and throws if an operator failed. A call that `is_typical` counts
  /// towards the choice between live and eager.
  void finish(bool is_typical = true);
  [[nodiscard]] bool is_live() const noexcept { return has_lane_; }
  [[nodiscard]] bool may_fuse() const noexcept { return habits_.may_fuse; }
  [[nodiscard]] const Tally& tally() const noexcept { return tally_; }

  /// Has each operator run at once and recorded, until that is refused or this is given null. Gives
  /// the earlier one.
  Listener* record_into(Listener* listener);
  /// Null unless operators are being recorded.
  [[nodiscard]] Listener* listener() const noexcept;

  /// Calls `work`, which is no part of the recording, and touches nothing that is.
  void set_aside(c10::function_ref<void()> work);
  [[nodiscard]] std::size_t operator_count() const noexcept { return operator_count_; }
  void note_part(std::size_t operators) noexcept {
    tally_.in_parts += operators;
    operator_count_ += operators;
  }

  /// A call of an operator at the kernel key. `kernel` runs it at once.
  void intercept(const Traits& traits, Stack& stack, c10::function_ref<void()> kernel);
  /// Whether the queue has no bearing on the arguments, which are the host's own.
  [[nodiscard]] bool is_beside(std::span<const c10::IValue> arguments) const;
  [[nodiscard]] bool is_beside_all(const Tensors& tensors) const;
  /// Launches all that is queued, because of `cause`, which must outlive the function.
  void barrier(std::string_view cause);
  /// Runs every further operator of this call at once.
  void stop();
  [[nodiscard]] bool is_paused() const noexcept { return pauses_ != 0; }

 private:
  friend class Pause;
  struct Memory;

  void answer(const Traits& traits, Stack& stack, c10::function_ref<void()> kernel);
  /// Null if this is the first sight of such a call, which has then been run.
  const Outcome* recall(const Traits& traits, Stack& stack, const Survey& survey,
                        const Key& settings, c10::function_ref<void()> kernel);
  bool is_at_home(std::optional<c10::DeviceIndex> gpu);
  void leave_lane() noexcept;

  Habits& habits_;
  bool has_lane_;
  std::optional<bool> had_hooks_;
  int pauses_ = 0;
  Listener* listener_ = nullptr;
  WithKeys keys_{kLiveKeys};

  // These are found again after a pause, in which anything may have changed.
  bool is_settled_ = false;
  bool defers_on_cpu_ = false;
  Key settings_;
  std::optional<c10::Stream> home_;
  bool is_lane_ready_ = false;

  Tally tally_;
  std::size_t operator_count_ = 0;
  std::size_t intercepted_ = 0;
  Clock::duration sampled_{};
};

/// For code that may touch memory, streams, generators or settings without the dispatcher. What is
/// queued is launched first, and operators run at once meanwhile. Any thread may make one.
class Pause {
 public:
  explicit Pause(std::string_view cause);
  Pause(const Pause&) = delete;
  Pause& operator=(const Pause&) = delete;
  ~Pause();

 private:
  Session* session_ = Session::current();
  WithKeys keys_;
};

/// Registers our keys with the dispatcher.
void install_interceptor();

}  // namespace launcher::pytorch
