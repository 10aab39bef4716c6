#pragma once

#include <deque>

#include "exec/completion.hpp"
#include "exec/fused_form.hpp"
#include "exec/pools.hpp"
#include "exec/stamp_costs.hpp"
#include "exec/transfers.hpp"
#include "exec/workers.hpp"

namespace launcher::exec {

/// How Fill and Random contents are made. The operations know; the executor does not.
struct Generators {
  void (*write)(const Contents&, const TensorType&, void* address);
  void (*enqueue)(const Contents&, const TensorType&, void* address, Stream);
};

/// What all jobs share. Any thread may use each part.
struct Services {
  Services(device::Device& on, int threads, Generators generate, Fuser fuse);
  Services(const Services&) = delete;
  Services& operator=(const Services&) = delete;
  ~Services() { stop(); }

  /// For a new job. All go to one thread, which so stays awake, unless many are open.
  Completion& choose_completion();

  /// See Completion.
  void abandon(const std::string& reason);
  [[nodiscard]] bool is_abandoned() const noexcept { return completions.front().is_abandoned(); }
  /// Blocks until a borrowed stream is idle after a fault, unless the device has been given up.
  void recover(std::uint32_t stream);

  /// Waits until no thread of ours is at work. No job may be open.
  void stop();

  device::Device& device;
  Generators generators;
  Fuser fuser;
  Workers workers;
  StreamPool streams;
  EventPool events;
  EventPool timed_events;
  std::deque<Completion> completions;  // At least one, until stop().
  Transfers transfers;
  std::atomic<std::size_t> open_jobs = 0;
  std::atomic<std::uint64_t> replays_recorded = 0;
  std::atomic<bool> stopping = false;
  std::atomic<int> fusing = 0;  // Plans being fused in the background.
  std::mutex stamp_costs_mutex;
  std::optional<StampCosts> stamp_costs;  // Under its mutex. The first traced run measures them.
};

}  // namespace launcher::exec
