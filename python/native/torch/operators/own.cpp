#include "torch/operators/own.hpp"

#include <ATen/ScalarOps.h>
#include <c10/util/flat_hash_map.h>
#include <torch/library.h>

#include <bit>
#include <cstring>

#include "torch/compat/gpu.hpp"
#include "torch/compat/settings.hpp"

namespace launcher::pytorch {
namespace {

// The operators of PyTorch's own loop, so the values are the same to the bit.
void update_on_cpu(const gpu::UpdateRule& rule, const gpu::UpdateNumbers& n,
                   const at::Tensor& parameter, at::Tensor gradient, const at::Tensor& first,
                   const at::Tensor& second) {
  // As Python passes a number. The forms that take a Scalar round it to the tensor's type.
  const auto number = [](double value) { return at::native::wrapped_scalar_tensor(value); };
  if (rule.decays && rule.is_decoupled) parameter.mul_(number(n.decay));
  if (rule.decays && !rule.is_decoupled) gradient = gradient.add(parameter, n.decay);
  if (rule.is_adam) {
    first.lerp_(gradient, n.gain);
    second.mul_(number(n.memory)).addcmul_(gradient, gradient, n.square_gain);
    parameter.addcdiv_(first, second.sqrt().div(number(n.correction)).add_(number(n.eps)), n.step);
    return;
  }
  if (rule.has_momentum) {
    first.mul_(number(n.memory)).add_(gradient, n.gain);
    gradient = rule.is_nesterov ? gradient.add(first, n.memory) : first;
  }
  parameter.add_(gradient, n.step);
}

void update(at::TensorList parameters, at::TensorList gradients, at::TensorList first,
            at::TensorList second, bool decays, bool is_decoupled, bool is_nesterov,
            at::ArrayRef<double> numbers, const std::optional<at::Tensor>& late) {
  const gpu::UpdateRule rule{!second.empty(), decays, is_decoupled, !first.empty(), is_nesterov};
  gpu::UpdateNumbers given;
  TORCH_CHECK(numbers.size() * sizeof(double) == sizeof(given) && !parameters.empty());
  const at::Tensor& any = parameters.front();
  const void* elsewhere = late && late->defined() ? late->const_data_ptr() : nullptr;
  std::memcpy(static_cast<void*>(&given),
              elsewhere != nullptr && any.is_cpu() ? elsewhere : numbers.data(), sizeof(given));
  std::vector<gpu::Updated> tensors;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const auto of = [&](at::TensorList list) { return list.empty() ? at::Tensor() : list[i]; };
    if (any.is_cpu()) {
      with_kernels_only({}, [&] {
        update_on_cpu(rule, given, parameters[i], gradients[i], of(first), of(second));
      });
      continue;
    }
    const auto at = [&](at::TensorList list) {
      return list.empty() ? nullptr : list[i].mutable_data_ptr();
    };
    tensors.push_back({at(parameters), gradients[i].const_data_ptr(), at(first), at(second),
                       parameters[i].numel()});
  }
  if (!any.is_cpu()) {
    gpu::update(any.device().index(), any.scalar_type(), rule, given,
                static_cast<const gpu::UpdateNumbers*>(elsewhere), tensors);
  }
  for (const at::TensorList list : {parameters, first, second}) {
    for (const at::Tensor& tensor : list) {
      if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
    }
  }
}

// `launch` is the function, three sizes of the grid, the threads and the shared bytes. A parameter
// is its word, or if its source is not negative, the address of that tensor among the written and
// then the read ones.
void kernel(at::TensorList written, at::TensorList read, at::IntArrayRef launch,
            at::IntArrayRef words, at::IntArrayRef sources) {
  const auto tensor_at = [&](std::size_t i) {
    return i < written.size() ? written[i] : read.at(i - written.size());
  };
  c10::SmallVector<std::uint64_t, 16> parameters(words.begin(), words.end());
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    if (sources.at(i) >= 0)
      parameters[i] = std::bit_cast<std::uint64_t>(tensor_at(sources[i]).const_data_ptr());
  }
  const auto size = [&](std::size_t i) { return static_cast<unsigned>(launch.at(i)); };
  if (size(1) == 0 || size(2) == 0 || size(3) == 0) return;
  gpu::launch(tensor_at(0).device().index(), std::bit_cast<void*>(launch[0]),
              {size(1), size(2), size(3)}, size(4), size(5),
              {parameters.data(), parameters.size()});
}

}  // namespace

void define_own_operators() {
  using c10::DispatchKey;
  // The registrations last as long as the process.
  auto& library =
      *new torch::Library(torch::Library::DEF, "launcher", std::nullopt, __FILE__, __LINE__);
  library.def(
      "update_(Tensor(a!)[] parameters, Tensor[] gradients, Tensor(b!)[] first, Tensor(c!)[] "
      "second, bool decays, "
      "bool is_decoupled, bool is_nesterov, float[] numbers, Tensor? late) -> ()");
  library.def(
      "kernel_(Tensor(a!)[] written, Tensor[] read, int[] launch, int[] words, int[] sources) -> "
      "()");
  library.impl("update_",
               torch::dispatch(DispatchKey::CompositeExplicitAutograd, TORCH_FN(update)));
  library.impl("kernel_",
               torch::dispatch(DispatchKey::CompositeExplicitAutograd, TORCH_FN(kernel)));
  for (const char* name : {"update_", "kernel_"}) {
    library.impl(name,
                 torch::dispatch(DispatchKey::Autograd, torch::CppFunction::makeFallthrough()));
  }
}

bool can_update(const Tensors& parameters, const Tensors& gradients, const Tensors& first,
                const Tensors& second) {
  const at::Tensor& any = parameters.at(0);
  if (!any.is_floating_point() || any.itemsize() < 2 || (!any.is_cpu() && any.itemsize() > 4))
    return false;
  ska::flat_hash_set<const c10::TensorImpl*> seen;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const at::Tensor& parameter = parameters[i];
    for (const Tensors* list : {&parameters, &gradients, &first, &second}) {
      if (list->empty()) continue;
      const at::Tensor& tensor = list->at(i);
      if (!is_plain(tensor) || tensor.is_neg() || tensor.is_inference() ||
          tensor.device() != any.device() || tensor.dtype() != any.dtype() ||
          tensor.sizes() != parameter.sizes() ||
          !(tensor.is_contiguous() ? parameter.is_contiguous()
                                   : tensor.strides() == parameter.strides() &&
                                         tensor.is_non_overlapping_and_dense())) {
        return false;
      }
    }
    if (!seen.insert(parameter.unsafeGetTensorImpl()).second) return false;
  }
  return true;
}

void write_numbers(const at::Tensor& late, std::span<const double> numbers) {
  TORCH_CHECK(std::cmp_equal(late.numel(), numbers.size()) && numbers.size() <= gpu::kMostWords);
  if (late.is_cpu()) {
    std::ranges::copy(numbers, late.mutable_data_ptr<double>());
    return;
  }
  std::array<std::uint64_t, gpu::kMostWords> words{};
  std::memcpy(words.data(), numbers.data(), numbers.size_bytes());
  gpu::write_words(late.device().index(), late.mutable_data_ptr(),
                   std::span(words).first(numbers.size()));
}

}  // namespace launcher::pytorch
