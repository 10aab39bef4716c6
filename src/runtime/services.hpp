#pragma once

#include <deque>

#include "runtime/completion.hpp"
#include "runtime/pools.hpp"
#include "runtime/transfers.hpp"
#include "runtime/workers.hpp"

namespace launcher::runtime {

/// How Fill and Random contents are made. The operations know; the executor does not.
struct Generators {
  void (*write)(const Contents&, const TensorType&, void* address);
  void (*enqueue)(const Contents&, const TensorType&, void* address, Stream);
};

/// What all jobs share. Any thread may use each part.
struct Services {
  Services(device::Device& on, int threads, Generators generate);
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

  /// Ends, on a completion thread, when all that `stream` holds is done.
  Async drain(Stream stream);

  /// Waits until no thread of ours is at work. No job may be open.
  void stop();

  device::Device& device;
  Generators generators;
  Workers workers;
  StreamPool streams;
  EventPool events;
  EventPool timed_events;
  std::deque<Completion> completions;  // At least one, until stop().
  Transfers transfers;
  std::atomic<std::size_t> open_jobs = 0;
  std::atomic<std::uint64_t> replays_recorded = 0;
  std::atomic<bool> stopping = false;
};

}  // namespace launcher::runtime
