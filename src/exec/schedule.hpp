#pragma once

#include <string>

#include "launcher/job.hpp"
#include "plan/plan.hpp"
#include "plan/segments.hpp"

namespace launcher::exec {

/// The ways to run a graph, in the order that `auto` tries them.
enum class Variant : std::uint8_t {
  kReplay,           ///< Mode::kReplay: recorded with the graph's own edges and no others.
  kSerial,           ///< Mode::kSerial.
  kReplayOneStream,  ///< Recorded as one line.
  kThreads,          ///< Mode::kThreads.
  kReplayPlaced,     ///< Recorded on streams chosen from measured times.
  kThreadsPlaced,    ///< On streams chosen from measured times.
};
inline constexpr std::size_t kVariants = static_cast<std::size_t>(Variant::kThreadsPlaced) + 1;

Mode mode_of(Variant variant) noexcept;
/// `mode` must not be kAuto.
Variant variant_of(Mode mode) noexcept;

/// A plan over steps. A step is one task, or a segment of tasks that is replayed whole.
struct Schedule {
  Variant variant = Variant::kThreads;
  /// Each step's tasks, in order.
  plan::Adjacency members;
  /// By step, without items for a step that is not replayed. Empty if none is.
  std::vector<plan::Segment> segments;
  /// Each step's parents.
  plan::Adjacency edges;
  std::vector<plan::Weight> weights;
  plan::Plan plan;
  /// It is one short chain, of tasks that only enqueue: any thread can afford to launch it.
  bool is_brief = false;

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
Replayability check_replay(const graph::Structure& structure);

/// A replay variant needs check_replay() to have found it possible.
Schedule make_schedule(Variant variant, const graph::Structure& structure, const plan::Dag& dag,
                       std::span<const plan::Weight> weights);

}  // namespace launcher::exec
