#include "torch/intercept/deferred.hpp"

#include <ATen/EmptyTensor.h>

#include <cstring>

#include "launcher/error.hpp"
#include "torch/operators/exposure.hpp"

namespace launcher::pytorch {
namespace {

// The value of this moment, as a kernel launched now would have had.
at::Tensor snapshot(const at::Tensor& number) {
  at::Tensor copy = at::detail::empty_cpu({}, number.scalar_type());
  std::memcpy(copy.mutable_data_ptr(), number.const_data_ptr(), number.itemsize());
  copy._set_conj(number.is_conj());
  copy._set_neg(number.is_neg());
  return copy;
}

bool has_no_memory_yet(const at::Tensor& tensor) { return tensor.storage().data() == nullptr; }

}  // namespace

void Deferred::take(const Traits& op, const Outcome& known, Stack& stack, bool is_on_gpu) {
  traits = &op;
  outcome = &known;
  state = KernelState::current();
  const Values arguments = top_of(stack, op.formals.size());
  for (const Position position : known.bumped) {
    const at::Tensor& written = tensor_at(arguments, position);
    if (!written.is_inference()) written.unsafeGetTensorImpl()->bump_version();
  }

  const auto make = [&](const Answer& answer) -> c10::IValue {
    if (answer.allocator == nullptr) {
      return answer.argument < 0 ? answer.constant : arguments[answer.argument];
    }
    outputs.emplace_back(c10::Storage::use_byte_size_t(), answer.size_bytes,
                         c10::DataPtr(nullptr, answer.device), answer.allocator, true);
    return make_tensor(outputs.back(), answer.layout);
  };
  c10::SmallVector<c10::IValue, 4> results;
  const Answer* next = known.answers.begin();
  for (const std::int32_t length : known.lengths) {
    if (length < 0) {
      results.push_back(make(*next++));
      continue;
    }
    c10::List<at::Tensor> list;
    for (std::int32_t i = 0; i < length; ++i) list.push_back(make(*next++).toTensor());
    results.emplace_back(std::move(list));
  }

  values.assign(std::move_iterator(arguments.begin()), std::move_iterator(arguments.end()));
  stack.resize(stack.size() - arguments.size());
  stack.insert(stack.end(), std::move_iterator(results.begin()), std::move_iterator(results.end()));

  own_lists(values);
  for_each_tensor(values, [&](const at::Tensor& tensor, Position position) {
    if (tensor.unsafeGetTensorImpl()->is_wrapped_number()) return;
    const bool is_number = is_on_gpu && tensor.is_cpu() && !has_no_memory_yet(tensor);
    if (!is_number) inputs.push_back({position, tensor.storage(), Layout::of(tensor)});
    put(values, position, is_number ? snapshot(tensor) : at::Tensor());
  });
}

void Deferred::assemble() {
  for (const Input& input : inputs)
    put(values, input.position, make_tensor(input.storage, input.layout));
}

void Deferred::deliver() {
  const Answer* answer = outcome->answers.begin();
  c10::Storage* output = outputs.begin();
  for (const c10::IValue& value : values) {
    for (const c10::IValue& item :
         value.isTensorList() ? value.toListRef() : c10::ArrayRef(value)) {
      const Answer& promised = *answer++;
      if (promised.allocator == nullptr) continue;
      c10::Storage& storage = *output++;
      const at::Tensor& made = item.toTensor();
      if (promised.layout.describes(made) && made.storage().nbytes() >= promised.size_bytes) {
        storage.set_data_ptr_noswap(made.storage().set_data_ptr({nullptr, made.device()}));
        continue;
      }
      if (made.sizes() != at::IntArrayRef(promised.layout.sizes)) {
        throw Error(ErrorCode::kTaskFailed, "its result has another shape than on earlier calls");
      }
      storage.set_data_ptr_noswap(promised.allocator->allocate(promised.size_bytes));
      make_tensor(storage, promised.layout).copy_(made);
    }
  }
}

void Deferred::abandon(const std::string& reason) {
  for (const c10::Storage& output : outputs) {
    output.unsafeGetStorageImpl()->release_data_and_set_meta_custom_data_ptr_error_msg_(reason);
    expose(output);  // So that no later operator on it is put off.
  }
}

void Deferred::clear() {
  values.clear();
  inputs.clear();
  outputs.clear();
}

}  // namespace launcher::pytorch
