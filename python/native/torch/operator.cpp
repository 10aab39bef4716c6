#include "torch/operator.hpp"

#include <ATen/core/dispatch/Dispatcher.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "launcher/error.hpp"

namespace launcher::pytorch {
namespace {

using Locate = c10::function_ref<Place(std::size_t)>;
using Tensors = c10::SmallVector<at::Tensor, 4>;

c10::OperatorHandle find_operator(const std::string& name, const std::string& overload) {
  return c10::Dispatcher::singleton().findSchemaOrThrow(name.c_str(), overload.c_str());
}

at::Tensor tensor_of(const TensorOperand& operand, Locate locate) {
  const auto* view = std::get_if<View>(&operand);
  return view != nullptr ? make_tensor(borrow(locate(view->slot)), *view)
                         : std::get<at::Tensor>(operand);
}

c10::IValue value_of(const Argument& argument, Locate locate) {
  if (const auto* constant = std::get_if<c10::IValue>(&argument)) return *constant;
  if (const auto* view = std::get_if<View>(&argument)) {
    return make_tensor(borrow(locate(view->slot)), *view);
  }
  const auto& list = std::get<TensorListOperand>(argument);
  if (list.optional_items) {
    c10::List<std::optional<at::Tensor>> tensors;
    for (const TensorOperand& item : list.items) {
      at::Tensor tensor = tensor_of(item, locate);
      tensors.push_back(tensor.defined() ? std::optional(std::move(tensor)) : std::nullopt);
    }
    return tensors;
  }
  c10::List<at::Tensor> tensors;
  for (const TensorOperand& item : list.items) tensors.push_back(tensor_of(item, locate));
  return tensors;
}

void spread(const c10::IValue& value, Tensors& tensors) {
  if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) spread(item, tensors);
  } else {
    tensors.push_back(value.isTensor() ? value.toTensor() : at::Tensor());
  }
}

bool is_at(const at::Tensor& tensor, const Place& place, const View& view) {
  return tensor.storage().data() == place.address && tensor.storage_offset() == view.offset &&
         tensor.strides() == at::IntArrayRef(view.strides);
}

// Copies the products that were not allocated in their slots.
std::size_t settle(const Step& step, Tensors& returned, Locate locate) {
  c10::SmallVector<const Product*, 4> strays;
  for (const Product& product : step.products) {
    const View& view = product.view;
    at::Tensor& tensor = returned.at(product.position);
    if (!tensor.defined() || tensor.scalar_type() != view.dtype ||
        tensor.sizes() != at::IntArrayRef(view.sizes)) {
      throw Error(ErrorCode::kTaskFailed,
                  "its result has another shape or type than when it was recorded");
    }
    if (tensor.numel() == 0 || is_at(tensor, locate(view.slot), view)) continue;
    const bool in_the_way = std::ranges::any_of(step.products, [&](const Product& other) {
      return tensor.storage().data() == locate(other.view.slot).address;
    });
    if (in_the_way) tensor = tensor.clone();
    strays.push_back(&product);
  }
  for (const Product* product : strays) {
    make_tensor(borrow(locate(product->view.slot)), product->view)
        .copy_(returned[product->position]);
  }
  return strays.size();
}

}  // namespace

c10::Storage borrow(const Place& place) {
  return {c10::Storage::use_byte_size_t(), static_cast<std::size_t>(place.size_bytes),
          c10::DataPtr(place.address, place.device)};
}

at::Tensor make_tensor(c10::Storage storage, const View& view) {
  const c10::DispatchKeySet keys(storage.device_type() == c10::kCPU ? c10::DispatchKey::CPU
                                                                    : c10::DispatchKey::CUDA);
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), keys, c10::scalarTypeToTypeMeta(view.dtype));
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(view.sizes, view.strides, view.offset);
  return tensor;
}

const c10::FunctionSchema& find_schema(const std::string& name, const std::string& overload) {
  return find_operator(name, overload).schema();
}

Operator::Operator(const Step& step)
    : step_(&step),
      handle_(std::make_shared<c10::OperatorHandle>(find_operator(step.name, step.overload))) {}

std::size_t Operator::call(Locate locate) const {
  const c10::InferenceMode ordinary_tensors(false);
  const c10::AutoGradMode grad_mode(step_->grad_enabled);
  const c10::impl::ForceDispatchKeyGuard kernels_only(
      c10::DispatchKeySet(c10::DispatchKey::BackendSelect),
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);

  std::vector<c10::IValue> stack;
  stack.reserve(step_->arguments.size());
  for (const Argument& argument : step_->arguments) stack.push_back(value_of(argument, locate));
  handle_->callBoxed(stack);
  Tensors returned;
  for (const c10::IValue& value : stack) spread(value, returned);
  return settle(*step_, returned, locate);
}

}  // namespace launcher::pytorch
