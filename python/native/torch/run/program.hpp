#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "launcher/explain.hpp"
#include "launcher/launcher.hpp"
#include "torch/lower/lowering.hpp"
#include "torch/lower/placement.hpp"
#include "torch/run/copies.hpp"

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
  /// waits for the device only if host memory is involved, or that stream has changed. Throws what
  /// an operator threw. Call it once.
  ///
  /// `spares` is empty, or has for each result a tensor that the caller is done with, or none. One
  /// that nothing else can reach gets the new values, which costs less than freeing it and making
  /// another.
  Tensors finish(std::span<at::Tensor> spares = {});
  /// The first part of that, which may throw.
  void await();
  [[nodiscard]] gpu::Draws draws() const noexcept { return call_->draws; }
  /// The call's frames, in the order of their blocks. No other call gets one while it is held.
  [[nodiscard]] std::vector<at::Tensor> frames() const;

 private:
  friend class TensorProgram;
  [[nodiscard]] bool has_changed_streams() const;
  void join();

  std::shared_ptr<const Script> script_;
  std::shared_ptr<CallState> call_;
  /// Absent if the call is a replay on the caller's own stream.
  std::optional<Job> job_;
  /// The caller's stream when the job was submitted, if the program runs on a GPU.
  std::optional<Stream> started_on_;
  bool is_finished_ = false;
  bool uses_host_memory_ = false;
  std::vector<at::Tensor> inputs_;
  /// The frames and fresh blocks, with their numbers, in order.
  std::vector<std::pair<std::size_t, c10::Storage>> blocks_;
};

/// How a program runs.
struct Facts {
  PlanSummary plan;
  FusionSummary fusion;
  std::vector<Trial> trials;
  /// Of the last call that was a job.
  std::optional<JobResult> last;
  /// The calls since then, each a replay on the caller's own stream.
  std::size_t direct_calls = 0;
  /// The operator behind each product that has to be copied into place.
  std::vector<std::string> copied;
};

struct ProgramOptions {
  Mode mode = Mode::kAuto;
  Fusion fusion = Fusion::kAuto;
  /// If not 0: after this many calls the fused form is compiled, and it is used once it is ready.
  std::size_t fuses_after = 0;
  SharedMemory shared;
};

/// A trace that is loaded on a launcher. Any thread may call it, without the GIL.
class TensorProgram {
 public:
  TensorProgram(c10::Device device, Trace trace, const ProgramOptions& options);
  TensorProgram(const TensorProgram&) = delete;
  TensorProgram& operator=(const TensorProgram&) = delete;
  /// Waits for the last call, and has the launcher free the temporaries.
  ~TensorProgram();

  /// Starts a call after the work on the caller's current stream. All calls share one set of
  /// temporaries, so if the previous one was a job, it first waits for that to leave the device.
  /// With `in_background`, it returns as soon as the caller may use the random generators.
  std::unique_ptr<Flight> start(std::vector<at::Tensor> inputs, bool in_background);

  /// Makes many calls and drops their results. Before each, `restore` undoes the one before.
  Explanation explain(const std::vector<at::Tensor>& inputs, const std::function<void()>& restore,
                      std::vector<std::string> labels);

  /// Waits for the last job, if there was one.
  [[nodiscard]] Facts facts();
  [[nodiscard]] const Trace& trace() const noexcept { return script_->trace; }
  [[nodiscard]] c10::Device device() const noexcept { return script_->device; }
  /// What it holds between calls, with one frame.
  [[nodiscard]] std::size_t held_bytes() const;
  /// Whether the last call was a bare replay on the caller's stream.
  [[nodiscard]] bool is_direct();

 private:
  // A block whose address is given on each call.
  struct Binding {
    std::size_t block = 0;
    /// For an input: where it was on the previous call.
    void* last_address = nullptr;
    /// For an input that moves, its fixed copy. For a frame, the pool.
    std::vector<c10::Storage> memory;
  };

  std::unique_ptr<Flight> launch(Tensors inputs, std::optional<Probe> trial, bool in_background);
  void await_previous_call();
  RunOptions bind(Flight& flight);
  void await_draws(const Flight& flight) const;
  void* bind_input(Binding& binding, const at::Tensor& input, Copies& copies);
  c10::Storage lend_frame(Binding& binding);
  [[nodiscard]] c10::Storage allocate(const Block& block) const;

  Launcher* launcher_;
  std::shared_ptr<Script> script_;
  at::Tensor draws_;
  Lowered lowered_;
  std::optional<Program> program_;
  bool uses_host_memory_ = false;
  std::size_t host_draws_ = 0;

  std::mutex mutex_;
  // The rest is under mutex_.
  Probe usual_;
  std::size_t calls_until_fusing_;
  std::vector<Binding> bindings_;
  std::optional<Job> last_job_;
  std::optional<JobResult> last_result_;
  std::size_t direct_calls_ = 0;
  std::optional<c10::Stream> last_stream_;
};

/// Throws a Refusal if the launcher cannot run it.
std::unique_ptr<TensorProgram> load_program(Placement placed, ProgramOptions options);

}  // namespace launcher::pytorch
