#pragma once

#include <c10/core/Event.h>

#include <memory>
#include <optional>

#include "torch/lower/lowering.hpp"
#include "torch/run/copies.hpp"

namespace launcher::pytorch {

/// The bytes of some numbers, on their way to the host. A thread may have only one at a time.
struct PendingWords {
  /// It waits for the device to get that far, and for no later work.
  std::vector<std::uint64_t> get() &&;

  std::vector<std::uint64_t> words;
  /// Absent if they are there already.
  std::optional<c10::Event> arrival;
};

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
  /// Instead of that, for results of one number each.
  PendingWords read();
  /// The first part of either, which may throw.
  void await();
  [[nodiscard]] gpu::Draws draws() const noexcept { return call_->draws; }
  /// After finish(): the call's frames, in the order of their blocks. No other call gets one while
  /// it is held.
  [[nodiscard]] Tensors frames() const;

 private:
  friend class TensorProgram;
  /// A block that holds results or saved activations.
  struct Outgoing {
    std::size_t block = 0;
    std::byte* address = nullptr;
    /// Null while it is in `work_`.
    c10::Storage memory;
  };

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
  Tensors inputs_;
  c10::Storage work_;
  c10::SmallVector<Outgoing, 2> outgoing_;
  /// The inputs that were copied in and are written, and where their copies are.
  std::vector<std::pair<Place, const void*>> rewritten_;
};

}  // namespace launcher::pytorch
