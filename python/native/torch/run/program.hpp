#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <optional>

#include "launcher/explain.hpp"
#include "launcher/launcher.hpp"
#include "torch/lower/placement.hpp"
#include "torch/run/flight.hpp"
#include "torch/run/pool.hpp"

namespace launcher::pytorch {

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
  [[nodiscard]] bool may_fuse(const Regions& regions) const {
    const auto is_on_gpu = [](const Region& region) { return region.device.is_cuda(); };
    return fusion == Fusion::kOn ||
           (fusion == Fusion::kAuto && mode == Mode::kAuto &&
            (fuses_after == 0 || std::ranges::any_of(regions.all, is_on_gpu)));
  }

  Mode mode = Mode::kAuto;
  Fusion fusion = Fusion::kAuto;
  /// If not 0: after this many calls the fused form is compiled, and it is used once it is ready.
  /// One of many is also compiled as it is loaded, which often takes no time and saves a capture.
  /// With Mode::kAuto it also means that no calls are spent on measuring the modes.
  std::size_t fuses_after = 0;
  Sharing sharing = Sharing::kAlone;
  std::shared_ptr<Pool> pool;
};

/// A trace that is loaded on a launcher. Any thread may call it, without the GIL.
class TensorProgram {
 public:
  TensorProgram(c10::Device device, Trace trace, const ProgramOptions& options);
  TensorProgram(const TensorProgram&) = delete;
  TensorProgram& operator=(const TensorProgram&) = delete;
  /// Waits for the last call, and has the launcher free what it holds.
  ~TensorProgram();

  /// Starts a call after the work on the caller's current stream. If the previous one was a job, it
  /// first waits for that to leave the device, and then calls `prepare`. With `in_background`, it
  /// returns as soon as the caller may use the random generators.
  std::unique_ptr<Flight> start(
      Tensors inputs, bool in_background, c10::function_ref<void()> prepare = [] {});

  /// Makes many calls and drops their results. Before each, `restore` undoes the one before.
  Explanation explain(const std::vector<at::Tensor>& inputs, const std::function<void()>& restore,
                      std::vector<std::string> labels);

  /// Waits for the last job, if there was one.
  [[nodiscard]] Facts facts();
  [[nodiscard]] const Trace& trace() const noexcept { return script_->trace; }
  [[nodiscard]] c10::Device device() const noexcept { return script_->device; }
  [[nodiscard]] bool uses_host() const noexcept { return uses_host_memory_; }
  /// What one call takes from the pool.
  [[nodiscard]] std::size_t held_bytes() const;
  /// Whether the last call was a bare replay on the caller's stream.
  [[nodiscard]] bool is_direct();

 private:
  // A block whose address is given on each call.
  struct Binding {
    std::size_t block = 0;
    /// For an input: where it was on the previous call.
    void* last_address = nullptr;
    int moves = 0;
    /// Its place in the current call's work memory, if it is there.
    std::optional<std::int64_t> offset_bytes;
  };

  std::unique_ptr<Flight> launch(Tensors inputs, std::optional<Probe> trial, bool in_background,
                                 c10::function_ref<void()> prepare);
  void await_previous_call();
  void fuse_if_ready();
  RunOptions bind(Flight& flight, bool in_background);
  void await_draws(const Flight& flight) const;
  bool belongs_in_work(Binding& binding, const Tensors& inputs);
  void* bind_block(const Binding& binding, std::byte* work, Flight& flight, Copies& copies);
  void reserve_draws(Flight& flight);

  Launcher* launcher_;
  std::shared_ptr<Pool> pool_;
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
  /// The launcher's share of the last call's work memory.
  std::int64_t lent_bytes_ = 0;
  std::vector<Binding> bindings_;
  std::optional<Job> last_job_;
  std::optional<JobResult> last_result_;
  std::size_t direct_calls_ = 0;
  std::optional<c10::Stream> last_stream_;
};

/// Throws a Refusal if the launcher cannot run it.
std::unique_ptr<TensorProgram> load_program(Placement placed, ProgramOptions options);

}  // namespace launcher::pytorch
