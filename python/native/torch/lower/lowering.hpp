#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <vector>

#include "launcher/graph.hpp"
#include "launcher/job.hpp"
#include "torch/compat/gpu.hpp"
#include "torch/lower/trace.hpp"

namespace launcher::pytorch {

/// What one call shares with its tasks.
class CallState {
 public:
  /// Keeps the first.
  void fail(const std::exception_ptr& failure) {
    const std::scoped_lock lock(mutex_);
    if (!failure_) failure_ = failure;
  }
  [[nodiscard]] std::exception_ptr failure() const {
    const std::scoped_lock lock(mutex_);
    return failure_;
  }

  bool lends_thread = false;
  gpu::Draws draws;
  /// How many steps have drawn from the CPU's generator so far.
  std::atomic<std::size_t> host_draws = 0;

 private:
  mutable std::mutex mutex_;
  std::exception_ptr failure_;  // Under mutex_.
};

/// How much memory a program may spend on running products side by side.
enum class Sharing : std::uint8_t {
  kAlone,    ///< It is one of a function's few.
  kOfMany,   ///< It is one of many, or a part of a live call.
  kStretch,  ///< The same, and each product gets the workspace that eager gives it.
};

/// What a graph's tasks hold on to. It owns no Python object, so any thread may destroy it.
struct Script {
  Trace trace;
  c10::Device device = c10::kCPU;
  /// As gpu::RandomPosition::call_on_device.
  std::int64_t* draws_on_device = nullptr;
  Sharing sharing = Sharing::kAlone;
  /// Replaced only while no job of the graph is open.
  std::shared_ptr<CallState> call;
  /// For each step, how many of its products were copied into place when it was last called.
  mutable std::vector<std::atomic<std::size_t>> copies;

  [[nodiscard]] c10::Device device_of(const Block& block) const {
    return block.on_host ? c10::Device(c10::kCPU) : device;
  }
};

struct Lowered {
  /// One task for each step. Block i is buffer i.
  Graph graph;
  /// The buffers that hold no tensor of the recording.
  std::vector<BufferId> scratch;
  std::size_t workspace_bytes = 0;
  /// An external one, for cuBLAS's own workspace.
  std::optional<BufferId> workspace;
};

/// The most that the trace's temporaries and scratch take if its steps run one by one.
std::size_t serial_bytes(const Trace& trace);

/// Independent steps cannot share memory. With `fence_bytes`, each time that much has come free,
/// all later steps are made to follow all earlier ones.
Lowered lower(const std::shared_ptr<const Script>& script, Mode mode,
              std::optional<std::size_t> fence_bytes = std::nullopt);

}  // namespace launcher::pytorch
