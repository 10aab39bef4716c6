#pragma once

#include <array>
#include <string>

#include "launcher/job.hpp"
#include "plan/plan.hpp"
#include "plan/segments.hpp"

namespace launcher::plan {

/// The ways to run a graph, in the order that `auto` tries them.
enum class Variant : std::uint8_t {
  kReplay,           ///< Mode::kReplay: recorded with the graph's own edges and no others.
  kSerial,           ///< Mode::kSerial.
  kReplayOneStream,  ///< Recorded as one line.
  kThreads,          ///< Mode::kThreads.
  kReplayPlaced,     ///< Recorded on streams chosen from measured times.
  kThreadsPlaced,    ///< On streams chosen from measured times.
};
inline constexpr std::array kAllVariants{Variant::kReplay,          Variant::kSerial,
                                         Variant::kReplayOneStream, Variant::kThreads,
                                         Variant::kReplayPlaced,    Variant::kThreadsPlaced};
inline constexpr std::size_t kVariants = kAllVariants.size();

Mode mode_of(Variant variant) noexcept;
/// Whether it is any good only once the tasks have been timed.
constexpr bool needs_profile(Variant variant) noexcept {
  return variant == Variant::kReplayPlaced || variant == Variant::kThreadsPlaced;
}
/// `mode` must not be kAuto.
Variant variant_of(Mode mode) noexcept;

/// A plan over steps. A step is one task, or a segment of tasks that is replayed whole.
struct Schedule {
  Variant variant = Variant::kThreads;
  /// Each step's tasks, in order.
  Adjacency members;
  /// By step, without items for a step that is not replayed. Empty if none is.
  std::vector<Segment> segments;
  /// Each step's parents.
  Adjacency edges;
  std::vector<Weight> weights;
  Plan plan;
  /// By step: it is a loop or a branch that a write to the caller's memory comes after. The host
  /// waits to see that it has not been cut short. Empty if none is.
  std::vector<bool> is_checked;
  /// It is one short chain, of tasks that only enqueue: any thread can afford to launch it.
  bool is_brief = false;

  /// How the host runs the rounds of a loop or a branch that is a step by itself.
  struct Rounds {
    /// One for each body. Its first stream is the step's own.
    std::vector<std::shared_ptr<const Schedule>> bodies;
    /// Where its other streams start among this schedule's.
    std::size_t first_stream = 0;
  };
  /// By Task::control, with no bodies for one that is replayed.
  std::vector<Rounds> rounds;
  /// The plan's, and then those of the rounds.
  std::size_t stream_count = 1;

  [[nodiscard]] bool is_replayed(std::uint32_t step) const noexcept {
    return !segments.empty() && !segments[step].items.empty();
  }
};

/// How much of a graph can be replayed.
struct Replayability {
  bool possible = false;
  /// For the user, if they might have expected more.
  std::string note;
};
/// With `opens_bodies`, the host runs the rounds of every loop and branch.
Replayability check_replay(const graph::Structure& structure, const Dag& dag,
                           bool opens_bodies = false);

/// A replay variant needs check_replay() to have found it possible, with the same `opens_bodies`.
/// It leaves `rounds` empty.
Schedule make_schedule(Variant variant, const graph::Structure& structure, const Dag& dag,
                       std::span<const Weight> weights, bool opens_bodies = false);

/// All of a body's tasks, as a replay of that variant records them.
Segment make_body_segment(Variant variant, const Dag& dag, std::span<const Weight> weights);

}  // namespace launcher::plan
