#pragma once

#include <c10/util/FunctionRef.h>
#include <c10/util/flat_hash_map.h>

#include <set>

#include "torch/compat/settings.hpp"
#include "torch/operators/traits.hpp"

namespace launcher::pytorch {

/// How a view was taken of another tensor.
struct ViewCall {
  [[nodiscard]] at::Tensor apply(at::Tensor base) const;

  const Traits* op = nullptr;
  bool has_grad_mode = false;
  /// The first is left out.
  Stack arguments;
  Position result;
};

/// The operators that a function's Python called, above autograd. Calling them again builds the
/// graph that eager would have built, with none of the Python.
class CallLog {
 public:
  /// The tensor is the function's argument or variable number `external`.
  void expect(const at::Tensor& tensor, std::size_t external);
  /// Calls `run` once, which replaces the operator's arguments on the stack with its results.
  void note(const Traits& op, Stack& stack, std::int32_t origin, c10::function_ref<void()> run);
  /// Names the tensors that run_again() is to give. False if a tensor came from elsewhere than an
  /// operator, as from .data, so that it cannot.
  bool close(const Tensors& results);

  /// Before close(): the argument, variable or computed tensor that this is a view of, and the
  /// calls that lead from there to it. The former is undefined if it is gone or unknown.
  [[nodiscard]] std::pair<at::Tensor, std::vector<ViewCall>> origin_of_view(
      const at::Tensor& tensor) const;
  /// That of the operator that made the autograd node with this sequence number.
  [[nodiscard]] std::int32_t origin_of(std::uint64_t sequence_nr) const;
  /// The arguments and variables that it uses.
  [[nodiscard]] const std::vector<std::size_t>& externals() const noexcept { return externals_; }
  /// Whether one is a norm's running statistic, which training changes without a new version.
  [[nodiscard]] bool is_statistic(std::size_t external) const {
    return statistics_.contains(external);
  }

  /// `given` has a tensor for each of externals(). `on_result` may change the history of a result,
  /// by position, once that is complete and before any other operator uses it.
  [[nodiscard]] Tensors run_again(
      const Tensors& given, c10::function_ref<void(std::size_t, at::Tensor&)> on_result) const;

 private:
  using Use = std::pair<Position, std::size_t>;
  struct Call {
    const Traits* op = nullptr;
    Modes modes;
    Stack arguments;
    /// Each with its value's number.
    c10::SmallVector<Use, 3> inputs;
    c10::SmallVector<Use, 1> outputs;
    std::uint64_t next_sequence_nr = 0;
    std::int32_t origin = 0;
  };
  struct Known {
    /// It keeps the address from naming another tensor.
    c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl> pin;
    std::optional<std::size_t> external;
    std::optional<std::size_t> value;
    /// If it is a view: of what, and by which call.
    const c10::TensorImpl* base = nullptr;
    std::size_t call = 0;
    Position position;
  };

  std::optional<std::size_t> value_of(const at::Tensor& tensor);
  void note_statistic(const at::Tensor& tensor);
  [[nodiscard]] std::size_t maker_of(std::uint64_t sequence_nr) const;

  std::vector<Call> calls_;
  std::size_t value_count_ = 0;
  std::vector<std::size_t> externals_;
  std::vector<std::size_t> external_values_;
  std::set<std::size_t> statistics_;
  /// Each result's value, and the call after which it is complete.
  std::vector<std::pair<std::size_t, std::size_t>> results_;
  ska::flat_hash_map<const c10::TensorImpl*, Known> known_;
  bool is_whole_ = true;
};

}  // namespace launcher::pytorch
