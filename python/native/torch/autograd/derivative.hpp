#pragma once

#include "torch/autograd/call_log.hpp"
#include "torch/lower/placement.hpp"
#include "torch/run/guards.hpp"
#include "torch/run/program.hpp"

namespace launcher::pytorch {

/// A recorded backward pass, and all else that the replays of one forward pass have in common.
/// A function's arguments and then its variables are its "externals", and are numbered together.
struct Derivative {
  /// One of the forward pass's results that has a gradient.
  struct End {
    /// That of eager's node.
    std::string name;
    /// Another end is computed from it.
    bool feeds = false;
    /// The backward pass needs its values.
    bool is_saved = false;
    /// How the program wants its gradient.
    Layout seed;
    c10::Device device = c10::kCPU;
  };

  /// A backward pass from some of the ends.
  struct Variant {
    std::unique_ptr<TensorProgram> program;
    /// For each source, whether the program gives it a gradient.
    std::vector<bool> reaches;
  };

  /// `is_given` says of each end whether it has a gradient. Null if there are too many variants. It
  /// throws a Refusal if the steps cannot run. Any thread may call it.
  const Variant* variant(const std::vector<bool>& is_given);
  /// The program for when every end has one.
  TensorProgram& program() { return *variant(std::vector<bool>(ends.size(), true))->program; }

  std::vector<End> ends;
  /// The externals that gradients flow to, in the order of the exchange's results.
  std::vector<std::size_t> sources;
  /// Those whose values the program reads.
  std::vector<std::size_t> read;
  /// The arguments that it is given, after the frames and before the ends' gradients.
  std::vector<std::size_t> inputs;
  std::size_t argument_count = 0;
  Tensors variables;
  Anchors anchors;
  /// The variables' storages that the forward pass writes, such as BatchNorm's statistics.
  std::vector<c10::Storage> rewritten;
  /// Those of the other variables.
  ska::flat_hash_set<const c10::StorageImpl*> unwritten;
  /// False if eager's nodes would hold no tensor, and so could be run again and again.
  bool saves_tensors = false;
  bool draws_on_host = false;
  bool draws_on_gpu = false;
  CallLog log;
  /// What the variants are made from.
  Regions regions;
  Steps steps;
  Exchange exchange;
  Slots seeds;
  c10::Device device = c10::kCPU;
  ProgramOptions options;
  /// Set when a result was used in a way that the program could not serve.
  std::atomic<bool> has_been_bypassed = false;

 private:
  std::mutex mutex_;
  std::map<std::vector<bool>, Variant> variants_;  // Under mutex_.
};

/// What a forward call must keep for its operators to be run again.
struct Origin {
  /// Call it before the forward pass starts.
  explicit Origin(const Derivative& derivative);

  /// The bytes of Derivative::rewritten, for each device.
  std::array<c10::Storage, 2> earlier_bytes;
  at::Tensor host_generator;
  gpu::Draws draws;
};

/// Runs the forward pass's operators again, as they ran then, with autograd. `externals` has a
/// tensor for each of the log's.
Tensors run_again(const Derivative& derivative, const Origin& origin, Tensors externals,
                  c10::function_ref<void(std::size_t, at::Tensor&)> prepare,
                  c10::function_ref<void(std::size_t, at::Tensor&)> on_result);

}  // namespace launcher::pytorch
