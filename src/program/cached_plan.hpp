#pragma once

#include <map>

#include "passes/pass.hpp"
#include "program/bindings.hpp"
#include "program/form.hpp"
#include "tune/tuner.hpp"

namespace launcher::program {

/// What a run leaves to be chosen.
struct Ask {
  Mode mode = Mode::kAuto;
  Fusion fusion = Fusion::kAuto;
  /// Recent runs had its addresses, so a recording for them would serve again.
  bool known_bindings = true;

  [[nodiscard]] bool may_rewrite() const noexcept {
    return fusion == Fusion::kOn || (fusion == Fusion::kAuto && mode == Mode::kAuto);
  }
};

/// How one run is to go.
struct Approach {
  /// It lasts as long as its plan.
  Form* form = nullptr;
  /// Under a fixed mode too, where `settled` only says that the form is there.
  tune::Tuner::Choice choice;
  /// Time each task.
  bool profile = false;
  /// Why a form could not be built, or nothing.
  std::string_view failure;

  [[nodiscard]] bool is_rewritten() const noexcept { return choice.form != tune::kAsWritten; }
  /// The tuner wants its time.
  [[nodiscard]] bool is_timed() const noexcept { return choice.purpose != tune::Purpose::kSettled; }
  /// For a run that cannot go as the tuner chose.
  void fall_back_to(Variant variant) noexcept {
    choice = {.form = choice.form, .variant = variant, .wanted = choice.wanted};
    profile = false;
  }
};

/// What every run of one structure shares: its forms, and the tuner that chooses among them.
/// Any thread may call it.
class CachedPlan {
 public:
  /// How far the Lookahead has got with it.
  struct Progress {
    enum class Recall : std::uint8_t { kNotBegun, kReading, kLoading, kOver };

    std::atomic<std::uint64_t> runs = 0;
    std::atomic<Recall> recall = Recall::kNotBegun;
    std::atomic<bool> is_building = false;
    std::atomic<bool> is_awaited = false;
    std::atomic<bool> is_queued = false;
  };

  /// Builds the form as written, and throws as that does.
  CachedPlan(std::shared_ptr<const graph::Structure> structure, device::Device& device);

  [[nodiscard]] Form& as_written() const noexcept { return *as_written_; }
  [[nodiscard]] const graph::Structure& structure() const noexcept { return **holder_; }
  /// No Graph holds the structure any more.
  [[nodiscard]] bool is_orphan() const noexcept { return holder_->use_count() == 1; }
  /// About what all of its forms keep in host memory.
  [[nodiscard]] std::size_t host_bytes() const noexcept { return host_bytes_; }
  /// The most that any form built so far needs, or once `auto` has chosen a form, what that does.
  [[nodiscard]] std::size_t device_bytes() const noexcept { return device_bytes_; }
  [[nodiscard]] Progress& progress() noexcept { return progress_; }

  /// See RecentBindings.
  bool admit(const Bindings& bindings);

  /// Blocks until the form that the passes `asked` give is built, by this call or another. If that
  /// fails, the form as written stands in for it.
  void build(std::span<const passes::Pass> passes, tune::PassSet asked, device::Device& device,
             const std::atomic<bool>& stop);
  /// Whether a run with Fusion::kOn has its form.
  [[nodiscard]] bool has_every_pass() const noexcept { return has_every_pass_; }

  /// Asking again changes nothing.
  Approach choose(const Ask& ask);
  /// For a run that `auto` chose the form of. Gives the previous such run's, if that was another.
  Form* switch_to(Form& form) noexcept;
  /// See Form.
  void report(const Approach& approach, double elapsed_us, std::span<const float> task_times_us);
  void report_unfinished(const Approach& approach, double elapsed_us);
  void report_failed_recording(const Approach& approach, const std::string& note);

  /// Calls `use` with the tuner, under the lock.
  template <typename Use>
  auto with_tuner(const Use& use) {
    const std::scoped_lock lock(mutex_);
    return use(tuner_);
  }

 private:
  /// However many of these there are, they do not keep it from being an orphan.
  [[nodiscard]] passes::StructurePtr share_structure() const { return {holder_, holder_->get()}; }

  std::shared_ptr<const passes::StructurePtr> holder_;
  std::shared_ptr<Form> as_written_;
  std::atomic<std::size_t> host_bytes_;
  std::atomic<std::size_t> device_bytes_;
  std::atomic<bool> has_every_pass_ = false;
  std::atomic<Form*> latest_form_;
  Progress progress_;
  std::mutex building_;  // Taken before mutex_.

  BriefMutex mutex_;
  // The rest is under mutex_.
  std::map<tune::PassSet, std::shared_ptr<Form>> rewritten_;  // At most one a pass, and two more.
  std::string failure_;                                       // It is set only once.
  tune::Tuner tuner_;
  RecentBindings recent_bindings_;
};

}  // namespace launcher::program
