#pragma once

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
  Services(device::Device& on, int threads, Generators generate, Fuser fuse)
      : device(on),
        generators(generate),
        fuser(fuse),
        workers(on, threads),
        streams(workers),
        events(on, false),
        timed_events(on, true),
        completion(std::in_place, on),
        transfers(workers, *completion) {}
  Services(const Services&) = delete;
  Services& operator=(const Services&) = delete;
  ~Services() { stop(); }

  /// Blocks until a borrowed stream is idle after a fault, unless the device has been given up.
  void recover(std::uint32_t stream) {
    if (!completion->is_abandoned()) streams.at(stream).recover();
  }

  /// Waits until no thread of ours is at work. No job may be open.
  void stop() {
    stopping = true;
    if (completion && completion->is_abandoned()) streams.drain();
    completion.reset();
    workers.drain();
  }

  device::Device& device;
  Generators generators;
  Fuser fuser;
  Workers workers;
  StreamPool streams;
  EventPool events;
  EventPool timed_events;
  std::optional<Completion> completion;
  Transfers transfers;
  std::atomic<std::size_t> open_jobs = 0;
  std::atomic<std::uint64_t> replays_recorded = 0;
  std::atomic<bool> stopping = false;
  std::atomic<int> fusing = 0;  // Plans being fused in the background.
  std::mutex stamp_costs_mutex;
  std::optional<StampCosts> stamp_costs;  // Under its mutex. The first traced run measures them.
};

}  // namespace launcher::exec
