#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "launcher/launcher.hpp"
#include "torch/copies.hpp"
#include "torch/lowering.hpp"

namespace launcher::pytorch {

class TensorProgram;

/// A call that has been started. Dropping it still orders the caller's stream after it.
class Flight {
 public:
  Flight() = default;
  Flight(const Flight&) = delete;
  Flight& operator=(const Flight&) = delete;
  ~Flight();

  /// Gives the trace's results, which are the caller's own and ready on its current stream. It
  /// waits for the device only if host memory is involved. Throws what an operator threw.
  /// Call it once.
  std::vector<at::Tensor> finish();
  /// The call's frames, in the order of their blocks. No other call gets one while it is held.
  [[nodiscard]] std::vector<at::Tensor> frames() const;

 private:
  friend class TensorProgram;
  void join();

  std::shared_ptr<const Script> script_;
  std::shared_ptr<CallState> call_;
  std::optional<Job> job_;
  bool uses_host_memory_ = false;
  std::vector<at::Tensor> inputs_;
  /// The frames and fresh blocks, with their numbers, in order.
  std::vector<std::pair<std::size_t, at::Tensor>> blocks_;
};

/// A trace that is loaded on a launcher. Any thread may call it, without the GIL.
class TensorProgram {
 public:
  TensorProgram(std::shared_ptr<Launcher> launcher, c10::Device device, Trace trace, Mode mode);
  TensorProgram(const TensorProgram&) = delete;
  TensorProgram& operator=(const TensorProgram&) = delete;
  /// Waits for the last call.
  ~TensorProgram();

  /// Starts a call after the work on the caller's current stream. It first waits for the previous
  /// call to leave the device, since all calls share one set of temporaries.
  /// With `in_background`, workers do all the launching.
  std::unique_ptr<Flight> start(std::vector<at::Tensor> inputs, bool in_background);

  [[nodiscard]] PlanSummary plan() const { return describe_plan(graph_); }
  /// Waits for the last call, if there was one.
  [[nodiscard]] std::optional<JobResult> last_result();

 private:
  // A block whose address is given on each call.
  struct Binding {
    std::size_t block = 0;
    /// For an input: where it was on the previous call.
    void* last_address = nullptr;
    /// For an input that moves, its fixed copy. For a frame, the pool.
    std::vector<at::Tensor> memory;
  };

  void await_previous_call();
  void* bind_input(Binding& binding, const at::Tensor& input, Copies& copies);
  at::Tensor lend_frame(Binding& binding);
  [[nodiscard]] at::Tensor allocate(const Block& block) const;

  std::shared_ptr<Launcher> launcher_;
  std::shared_ptr<Script> script_;
  Mode mode_;
  at::Tensor draws_;
  Graph graph_;
  Program program_;
  bool uses_host_memory_ = false;
  bool draws_numbers_ = false;

  std::mutex mutex_;
  // The rest is under mutex_.
  std::vector<Binding> bindings_;
  std::optional<Job> last_job_;
  std::optional<c10::Stream> last_stream_;
};

}  // namespace launcher::pytorch
