#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "graph/structure.hpp"
#include "launcher/job.hpp"

namespace launcher::exec {

class Compiled;
struct Services;

/// The fusion pass, which gives null if there is nothing to fuse, or once the flag is set.
using Fuser = std::shared_ptr<const graph::Structure> (*)(std::shared_ptr<const graph::Structure>,
                                                          const std::atomic<bool>*);

constexpr bool may_fuse(Mode mode, Fusion fusion) noexcept {
  return fusion == Fusion::kOn || (fusion == Fusion::kAuto && mode == Mode::kAuto);
}

/// A plan's fused twin, and how far `auto` has got in choosing between the two. `auto` tunes the
/// plain form while the twin compiles, then tunes the twin, and keeps the faster for good.
/// Any thread may call it.
class FusedForm {
 public:
  struct Choice {
    bool fused = false;
    /// The choice between the forms is final.
    bool settled = false;
    /// The previous run took the other form, whose memory can go.
    bool switched = false;
  };

  /// A structure without a pointwise task is known at once to have no twin.
  explicit FusedForm(const graph::Structure& plain);

  /// Blocks until it is built, by this call or another. Null if nothing fuses or it failed.
  std::shared_ptr<Compiled> build(const Compiled& plain, Services& services);
  [[nodiscard]] bool is_built() const noexcept { return built_; }
  /// Null unless it is built.
  [[nodiscard]] std::shared_ptr<Compiled> twin() const { return built_ ? twin_ : nullptr; }
  /// Why building failed, or nothing.
  [[nodiscard]] std::string failure() const { return built_ ? failure_ : std::string(); }

  /// Counts a run of the plan. If that repeats, its twin is built in the background.
  static void build_if_repeated(const std::shared_ptr<Compiled>& plain, Services& services);
  /// For a run that needs the twin. True for the first, which must have it built.
  bool is_first_to_wait() noexcept { return !awaited_.exchange(true); }

  /// Whether such runs are fused, or nothing while that is open.
  [[nodiscard]] std::optional<bool> settled(Mode mode, Fusion fusion) const noexcept;
  /// The form for the next run under `auto`.
  Choice choose(Compiled& plain, bool known_bindings);
  /// A fused run failed. If the twin was still on trial, that ends it.
  void report_failure() noexcept;
  [[nodiscard]] bool keeps_fused() const noexcept { return stage_ == Stage::kKeptFused; }

 private:
  enum class Stage : std::uint8_t { kTuningPlain, kTuningFused, kKeptPlain, kKeptFused };
  static bool is_final(Stage stage) noexcept { return stage >= Stage::kKeptPlain; }

  std::mutex building_;
  // Both are fixed once built_ is set.
  std::shared_ptr<Compiled> twin_;
  std::string failure_;
  std::atomic<bool> built_ = false;
  std::atomic<bool> requested_ = false;
  std::atomic<bool> awaited_ = false;
  std::atomic<std::uint64_t> runs_ = 0;
  std::atomic<Stage> stage_ = Stage::kTuningPlain;
};

}  // namespace launcher::exec
