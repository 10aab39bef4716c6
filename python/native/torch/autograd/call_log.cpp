#include "torch/autograd/call_log.hpp"

#include <ATen/SequenceNumber.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/function.h>

#include <algorithm>

#include "torch/compat/keys.hpp"

namespace launcher::pytorch {
namespace {

using WeakTensor = c10::weak_intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;

}  // namespace

at::Tensor ViewCall::apply(at::Tensor base) const {
  const c10::AutoGradMode as_called(has_grad_mode);
  Stack stack = arguments;
  stack[0] = std::move(base);
  op->handle.callBoxed(stack);
  return tensor_at(stack, result);
}

void CallLog::expect(const at::Tensor& tensor, std::size_t external) {
  known_.emplace(tensor.unsafeGetTensorImpl(),
                 Known{WeakTensor(tensor.getIntrusivePtr()), external});
}

std::optional<std::size_t> CallLog::value_of(const at::Tensor& tensor) {
  const auto found = known_.find(tensor.unsafeGetTensorImpl());
  if (found == known_.end()) return std::nullopt;
  Known& known = found->second;
  if (!known.value) {
    known.value = value_count_++;
    externals_.push_back(*known.external);
    external_values_.push_back(*known.value);
  }
  return known.value;
}

void CallLog::note_statistic(const at::Tensor& tensor) {
  const Known* known = &known_.at(tensor.unsafeGetTensorImpl());
  while (known->base != nullptr) known = &known_.at(known->base);
  if (known->external) statistics_.insert(*known->external);
}

void CallLog::note(const Traits& op, Stack& stack, std::int32_t origin,
                   c10::function_ref<void()> run) {
  const Values arguments = top_of(stack, op.formals.size());
  Call call{&op, Modes::current(), {arguments.begin(), arguments.end()}};
  call.origin = origin;
  is_whole_ &= !c10::InferenceMode::is_enabled();
  own_lists(call.arguments);
  for_each_tensor(arguments, [&](const at::Tensor& tensor, Position position) {
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return;
    at::Tensor constant;
    if (op.kind == Kind::kConstant && is_plain(tensor)) {  // No operator has filled it.
      const WithKeys none;
      constant = tensor.clone();
    } else if (const auto value = value_of(tensor)) {
      call.inputs.emplace_back(position, *value);
      if (op.handle.schema().arguments()[position.value].name().starts_with("running_"))
        note_statistic(tensor);
    } else {
      is_whole_ = false;
    }
    put(call.arguments, position, std::move(constant));
  });
  const bool has_one_tensor =
      call.inputs.size() == 1 && call.inputs[0].first.value == 0 && arguments[0].isTensor();
  const at::Tensor* first =
      has_one_tensor && is_plain(arguments[0].toTensor()) ? &arguments[0].toTensor() : nullptr;
  const c10::TensorImpl* base = first != nullptr ? first->unsafeGetTensorImpl() : nullptr;
  const c10::StorageImpl* storage = first != nullptr ? storage_of(*first) : nullptr;
  run();
  for_each_tensor(top_of(stack, op.return_count), [&](const at::Tensor& tensor, Position position) {
    if (!value_of(tensor)) {
      const bool is_view = is_plain(tensor) && storage_of(tensor) == storage;
      known_.emplace(tensor.unsafeGetTensorImpl(),
                     Known{WeakTensor(tensor.getIntrusivePtr()), std::nullopt, value_count_++,
                           is_view ? base : nullptr, calls_.size(), position});
    }
    call.outputs.emplace_back(position, *value_of(tensor));
  });
  call.next_sequence_nr = at::sequence_number::peek();
  calls_.push_back(std::move(call));
}

std::pair<at::Tensor, std::vector<ViewCall>> CallLog::origin_of_view(
    const at::Tensor& tensor) const {
  std::vector<ViewCall> views;
  auto found = known_.find(tensor.unsafeGetTensorImpl());
  if (found == known_.end()) return {};
  for (; found->second.base != nullptr; found = known_.find(found->second.base)) {
    const Call& call = calls_[found->second.call];
    views.insert(views.begin(), {call.op, call.modes.grad, call.arguments, found->second.position});
  }
  return {at::Tensor(found->second.pin.lock()), std::move(views)};
}

std::size_t CallLog::maker_of(std::uint64_t sequence_nr) const {
  const auto maker = std::ranges::upper_bound(calls_, sequence_nr, {}, &Call::next_sequence_nr);
  return std::min(static_cast<std::size_t>(maker - calls_.begin()), calls_.size() - 1);
}

std::int32_t CallLog::origin_of(std::uint64_t sequence_nr) const {
  return calls_.empty() ? 0 : calls_[maker_of(sequence_nr)].origin;
}

bool CallLog::close(const Tensors& results) {
  for (const at::Tensor& result : results) {
    const auto value = value_of(result);
    is_whole_ &= value.has_value();
    if (value) results_.emplace_back(*value, maker_of(result.grad_fn()->sequence_nr()));
  }
  known_ = {};
  return is_whole_;
}

Tensors CallLog::run_again(const Tensors& given,
                           c10::function_ref<void(std::size_t, at::Tensor&)> on_result) const {
  const auto restore =
      c10::make_scope_exit([modes = Modes::current(), caches = exchange_autocast_cache(false)] {
        modes.apply();
        exchange_autocast_cache(caches);
      });
  Tensors values(value_count_);
  for (std::size_t i = 0; i < given.size(); ++i) values[external_values_[i]] = given[i];
  // Each value is dropped after its last use, as Python would have.
  std::vector<std::size_t> last_use(value_count_);
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    for (const auto& [position, value] : calls_[i].inputs) last_use[value] = i;
  }
  for (const auto& [value, maker] : results_) last_use[value] = calls_.size();

  Tensors results(results_.size());
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    const Call& call = calls_[i];
    call.modes.apply();
    Stack stack = call.arguments;
    own_lists(stack);
    for (const auto& [position, value] : call.inputs) put(stack, position, values[value]);
    if (call.op->kind == Kind::kConstant) stack[0] = stack[0].toTensor().clone();
    call.op->handle.callBoxed(stack);
    for (const auto& [position, value] : call.outputs) values[value] = tensor_at(stack, position);
    for (const auto& [position, value] : call.inputs) {
      if (last_use[value] == i) values[value].reset();
    }
    for (std::size_t j = 0; j < results_.size(); ++j) {
      if (results_[j].second == i) on_result(j, results[j] = values[results_[j].first]);
    }
  }
  return results;
}

}  // namespace launcher::pytorch
