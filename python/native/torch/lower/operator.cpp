#include "torch/lower/operator.hpp"

#include <algorithm>

#include "launcher/error.hpp"
#include "torch/compat/gpu.hpp"

namespace launcher::pytorch {
namespace {

using Locate = c10::function_ref<Place(std::size_t)>;
using Returned = c10::SmallVector<at::Tensor, 4>;

at::Tensor tensor_of(const View& view, Locate locate) {
  return make_tensor(borrow(locate(view.slot)), view.layout);
}

// Copies the products that were not allocated in their slots.
std::size_t settle(const Step& step, Returned& returned, Locate locate) {
  c10::SmallVector<const Product*, 4> strays;
  for (const Product& product : step.products) {
    const auto& [slot, layout] = product.view;
    at::Tensor& tensor = returned.at(product.position);
    if (!tensor.defined() || tensor.scalar_type() != layout.dtype ||
        tensor.sizes() != at::IntArrayRef(layout.sizes)) {
      throw Error(ErrorCode::kTaskFailed,
                  "its result has another shape or type than when it was recorded");
    }
    const void* address = tensor.storage().data();
    if (tensor.numel() == 0 || (address == locate(slot).address && layout.describes(tensor))) {
      continue;
    }
    const bool in_the_way = std::ranges::any_of(step.products, [&](const Product& other) {
      return address == locate(other.view.slot).address;
    });
    if (in_the_way) tensor = tensor.clone();
    strays.push_back(&product);
  }
  for (const Product* product : strays) {
    tensor_of(product->view, locate).copy_(returned[product->position]);
  }
  return strays.size();
}

// Outside a capture, attention's backward pass reads its seeds on the host.
void fetch_seeds(const Step& step, Stack& stack) {
  const c10::FunctionSchema& schema = step.op->handle.schema();
  for (const char* name : {"philox_seed", "philox_offset"}) {
    c10::IValue& seed = stack[schema.argumentIndexWithName(name).value()];
    const c10::Device device = seed.toTensor().device();
    if (device.is_cpu() || gpu::is_capturing(gpu::current_stream(device.index()))) return;
    seed = seed.toTensor().cpu();
  }
}

}  // namespace

c10::Storage borrow(const Place& place) {
  return {c10::Storage::use_byte_size_t(), static_cast<std::size_t>(place.size_bytes),
          c10::DataPtr(place.address, place.device)};
}

std::size_t call_operator(const Step& step, Locate locate) {
  std::size_t copied = 0;
  with_kernels_only(step.state, [&] {
    Stack stack = step.arguments;
    own_lists(stack);
    for (const auto& [position, view] : step.views) put(stack, position, tensor_of(view, locate));
    if (step.op->name == "_scaled_dot_product_efficient_attention_backward")
      fetch_seeds(step, stack);
    step.op->handle.callBoxed(stack);
    Returned returned;
    for_each_tensor(stack, [&](const at::Tensor& tensor, Position) { returned.push_back(tensor); });
    copied = settle(step, returned, locate);
  });
  return copied;
}

}  // namespace launcher::pytorch
