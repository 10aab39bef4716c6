#pragma once

#include <c10/util/flat_hash_map.h>

#include "torch/autograd/derivative.hpp"

namespace launcher::pytorch {

/// A recorded call, and how a later one is answered from it. It knows nothing of Python's state.
/// The call's arguments and then its variables are its "externals", and are numbered together.
class Recording {
 public:
  /// One of the tensors that the function returns.
  struct Output {
    /// A position among the program's results, or else one of the externals.
    std::optional<std::size_t> result;
    std::size_t external = 0;
    /// What leads from there to it.
    std::vector<ViewCall> views;
  };

  /// What a function that uses .grad assumes of it, and does to it.
  struct Gradients {
    /// Beside a result's position, these are the choices for an external's new gradient.
    static constexpr int kNone = -1;
    static constexpr int kSame = -2;

    std::vector<bool> were_present;
    /// Set if those from before the call are used. They then follow the arguments as inputs.
    std::optional<std::string> signature;
    std::vector<int> choices;
    /// It runs a backward pass, which would call any hook that the leaves have by then.
    bool would_call_hooks = false;
  };

  /// Values that the function read into Python, and the steps that compute them. They have no
  /// effects, so a replay runs them first, as one more guard.
  struct Check {
    Steps steps;
    Exchange exchange;
    std::vector<std::uint64_t> words;
    /// Whatever the values, none of the call's steps can fault that eager would not have run.
    bool guards_no_step = false;
    std::unique_ptr<TensorProgram> program;
  };

  /// What was recorded, until it is loaded.
  struct Tape {
    Regions regions;
    Steps forward;
    Exchange forward_exchange;
    std::uint64_t random_total = 0;
    /// The slots that follow the frames among the backward pass's inputs.
    std::vector<std::size_t> backward_inputs;
  };

  /// A call that has been started.
  struct Call {
    Tensors inputs;
    std::unique_ptr<Flight> flight;
    std::optional<Origin> origin;
  };

  /// Makes it ready to start, unless it is. Throws a Refusal if it cannot run.
  void load(const ProgramOptions& options);

  /// Whether it stands for a call that has the recorded signature.
  [[nodiscard]] bool admits(const Tensors& arguments) const;
  /// After that, and once it is loaded: whether the call would read the same values. It may wait
  /// for the device.
  [[nodiscard]] bool passes_checks(const Tensors& arguments) const;
  /// Whether the next can be used: it has one check, and no effect but its results.
  [[nodiscard]] bool may_outrun_check() const noexcept { return may_outrun_check_; }
  /// Starts the call behind its check, so that the device need not wait for the host. Nothing if
  /// the check then fails.
  [[nodiscard]] std::optional<Call> start_checked(const Tensors& arguments) const;
  /// Whether its program has the inputs that it needs, whatever an eager call would do.
  [[nodiscard]] bool can_run_on(const Tensors& arguments) const {
    return !gradients || !gradients->signature || admits_gradients(arguments);
  }
  /// Whether a call may be started before that is known: it then has no effect but its results.
  [[nodiscard]] bool may_start_early() const { return is_harmless_ && anchors.hold(); }
  /// The program's inputs.
  [[nodiscard]] Tensors inputs_for(const Tensors& arguments) const;
  /// `numbers` has this call's values for each of `late_numbers`, or is empty to keep the last.
  [[nodiscard]] Call start(const Tensors& arguments, bool in_background,
                           const std::vector<std::vector<double>>& numbers = {}) const;
  /// Gives the outputs, and has the call's other effects.
  Tensors finish(Call& call, bool is_fork) const;

  [[nodiscard]] const at::Tensor& external(const Tensors& arguments, std::size_t number) const {
    return number < argument_count ? arguments[number]
                                   : variables.tensors()[number - argument_count];
  }

  /// The position and address of each that shares a storage with a variable. For one that is a
  /// variable itself the address is this recording's, which no recorded call has.
  [[nodiscard]] std::vector<std::pair<std::size_t, const void*>> find_fixed(
      const Tensors& inputs) const;

  std::size_t argument_count = 0;
  std::vector<std::pair<std::size_t, const void*>> fixed_arguments;
  TensorGuards variables;
  ska::flat_hash_set<const c10::StorageImpl*> variable_storages;
  /// All the fixed memory that it uses.
  Anchors anchors;
  /// The variables that it uses and those that it writes, and the inputs that it writes.
  Tensors used_variables;
  Tensors written_variables;
  std::vector<std::size_t> written_inputs;
  /// Those whose versions an eager call advances, each as often as it does.
  Tensors bumped_variables;
  std::vector<std::size_t> bumped_inputs;
  /// The variables that it writes without that.
  Tensors written_unseen;
  bool is_inference = false;
  bool draws = false;

  /// What the count of registrations was, if it uses operators outside ATen.
  std::optional<std::size_t> registrations;
  std::vector<Check> checks;
  /// Where its operators find the numbers that are new on each call.
  Tensors late_numbers;
  std::size_t operator_count = 0;
  /// Of the tensors that it makes or is given, and so may copy or hold.
  std::size_t moved_bytes = 0;

  std::vector<Output> outputs;
  std::optional<Gradients> gradients;
  /// The results that have a history, by position: one that is used up, with its node's name, or
  /// the derivative's ends.
  std::vector<std::pair<std::size_t, std::string>> spent;
  std::vector<std::size_t> ends;
  std::shared_ptr<Derivative> derivative;

  std::unique_ptr<Tape> tape;
  std::unique_ptr<TensorProgram> program;

 private:
  [[nodiscard]] bool admits_gradients(const Tensors& arguments) const;
  Tensors finish_with_gradients(Call& call) const;

  bool is_harmless_ = false;
  bool may_outrun_check_ = false;
};

}  // namespace launcher::pytorch
