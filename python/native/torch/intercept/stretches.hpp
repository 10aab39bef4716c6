// Runs of queued operators that have been seen before, each replayed as one graph.
#pragma once

#include <chrono>
#include <memory>
#include <unordered_map>

#include "launcher/job.hpp"
#include "torch/intercept/deferred.hpp"
#include "torch/run/pool.hpp"

namespace launcher::pytorch {

/// One function's. While anything is queued it is the lane's worker's, and otherwise the caller's.
///
/// A graph holds its addresses, so small operands are copied into an arena before it and out of
/// that after it. A function's stretches share arenas, since they run on one stream. A larger
/// one is added when a stretch needs it.
class Stretches {
 public:
  using Calls = std::span<Deferred* const>;

  /// If `is_patient`, the worker waits for each stretch to be whole, even when it could keep up.
  Stretches(bool is_patient, Fusion fusion);
  Stretches(const Stretches&) = delete;
  Stretches& operator=(const Stretches&) = delete;
  ~Stretches();

  [[nodiscard]] bool is_patient() const noexcept { return is_patient_; }
  /// Launches all of the calls, or none, and counts in `launched` those that it is done with.
  void launch(Calls calls, std::optional<c10::Stream> stream, std::size_t& launched);
  /// How much less time replays have taken than their operators would have, since the last call.
  std::chrono::nanoseconds take_savings() { return std::exchange(savings_, {}); }

  /// How many graphs there are, and how many operators they have stood for since that was reset.
  std::size_t built = 0;
  std::size_t replayed_operators = 0;

 private:
  class Reading;
  struct Stretch;

  void build(Stretch& stretch, Calls calls, const Reading& reading, std::size_t& launched);
  void replay(Stretch& stretch, const Reading& reading);
  std::size_t measure_allowance();

  bool is_patient_;
  Fusion fusion_;
  std::optional<c10::Stream> stream_;
  std::vector<c10::Storage> arenas_;
  std::size_t arena_bytes_ = 0;  // Of them all.
  std::shared_ptr<Pool> pool_ = std::make_shared<Pool>();
  std::size_t peak_bytes_ = 0;
  std::chrono::nanoseconds savings_{};
  std::unordered_map<Key, std::unique_ptr<Stretch>, Key::Hash> by_key_;
};

}  // namespace launcher::pytorch
