#pragma once

#include "torch/autograd/replayed.hpp"
#include "torch/calls/checks.hpp"
#include "torch/intercept/listener.hpp"
#include "torch/record/recorder.hpp"

namespace launcher::pytorch {

/// One call of a function, as it is recorded: what it does to tensors. Whoever follows its Python
/// names the variables. It is the calling thread's alone.
class Take final : public Listener {
 public:
  /// The arguments must have a signature.
  explicit Take(const Tensors& arguments);

  /// The function has reached a tensor that was there before the call.
  void add_variable(const at::Tensor& tensor);
  /// It reads or sets a .grad.
  void note_gradient_use() noexcept { uses_gradients_ = true; }
  /// It starts a backward pass of its own.
  void note_pass(const Pass& pass);

  void on_call(const c10::OperatorHandle& op, Stack& stack, c10::function_ref<void()> run) override;
  void on_kernel(const Traits& traits, Stack& stack, c10::function_ref<void()> run) override;
  void on_read(const at::Tensor& tensor) override;
  void refuse(std::string reason) override;
  [[nodiscard]] bool is_refused() const noexcept override { return recorder_.refusal.has_value(); }
  [[nodiscard]] const std::optional<std::string>& refusal() const noexcept {
    return recorder_.refusal;
  }

  [[nodiscard]] std::size_t call_count() const noexcept { return call_count_; }

  /// Memory for numbers that each replay is given anew. It holds these for now.
  at::Tensor add_late_numbers(c10::Device device, std::span<const double> numbers);

  /// Set while the function reads a float that its Python does not look at. A replay reads it last.
  bool expects_number = false;
  /// The values of those.
  Tensors read_numbers;
  /// Says where in the user's code the call is, as a number of the follower's.
  std::function<std::int32_t()> find_origin;

  /// Call it once, after the function has returned `outputs`, in a session that records into this.
  /// Throws a Refusal if later calls cannot be answered from this one.
  std::shared_ptr<Recording> conclude(const Tensors& outputs);

 private:
  struct External {
    at::Tensor tensor;
    std::uint32_t version = 0;
    at::Tensor grad;
    std::uint32_t grad_version = 0;
  };

  void add_external(const at::Tensor& tensor);
  [[nodiscard]] const Region* region_of(const at::Tensor& tensor) const;
  [[nodiscard]] bool is_written(const at::Tensor& tensor) const;
  void require_repeatable() const;
  std::size_t add_result(const at::Tensor& tensor);
  Recording::Output describe_whole(const at::Tensor& tensor);
  Recording::Output describe_output(const at::Tensor& tensor, const Tensors& all);
  void describe_gradients();
  void describe_effects();
  void describe_histories();
  void describe_spent(std::size_t result);
  [[nodiscard]] autograd::edge_list external_edges() const;
  void record_backward(Derivative& derivative, const Tensors& ends);
  void describe_needs(Derivative& derivative, std::size_t first_slot);

  Recorder recorder_;
  CallLog log_;
  std::shared_ptr<Recording> recording_ = std::make_shared<Recording>();
  std::optional<std::string> signature_;
  TensorGuards arguments_;
  std::vector<External> externals_;
  ska::flat_hash_map<const c10::TensorImpl*, std::size_t> numbers_;
  /// The arguments, then the gradients that the externals had.
  Tensors inputs_;
  std::size_t call_count_ = 0;
  bool has_odd_gradients_ = false;
  bool uses_gradients_ = false;
  bool runs_backward_ = false;
  bool is_in_backward_ = false;
  std::vector<Read> reads_;
  Tensors results_;
};

}  // namespace launcher::pytorch
