#include "torch/guards.hpp"

#include <ATen/Context.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>
#include <c10/core/InferenceMode.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/util/flat_hash_map.h>

#include "torch/gpu.hpp"
#include "torch/sweep.hpp"

namespace at::autocast {
// From ATen/autocast_mode.h, which would bring in every operator's declaration.
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);
}  // namespace at::autocast

namespace launcher::pytorch {
namespace {

using c10::DispatchKey;

template <typename... Values>
void append(std::string& key, Values... values) {
  (key.append(reinterpret_cast<const char*>(&values), sizeof(values)), ...);
}

std::int64_t address_of(const at::Tensor& tensor) {
  return reinterpret_cast<std::intptr_t>(tensor.storage().data()) +
         (tensor.storage_offset() * static_cast<std::int64_t>(tensor.itemsize()));
}

template <typename Visit>
void describe(const at::Tensor& tensor, const Visit& visit) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  visit(static_cast<std::int64_t>(impl.key_set().raw_repr()));
  visit((impl.dim() << 24U) | (static_cast<std::int64_t>(tensor.scalar_type()) << 16U) |
        ((impl.device().index() + 1) << 1U) | (impl.requires_grad() ? 1 : 0));
  for (const std::int64_t size : impl.sizes()) visit(size);
  for (const std::int64_t stride : impl.strides()) visit(stride);
}

// Tracing, functorch and dispatch modes all need to see each operator themselves.
bool is_being_watched() {
  constexpr c10::DispatchKeySet kWatchers{DispatchKey::Tracer, DispatchKey::Functionalize,
                                          DispatchKey::FuncTorchDynamicLayerFrontMode,
                                          DispatchKey::PreDispatch, DispatchKey::VmapMode};
  return c10::impl::TorchDispatchModeTLS::any_modes_set() ||
         c10::impl::tls_local_dispatch_key_set().included_.has_any(kWatchers);
}

}  // namespace

bool is_plain(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet kSpecial{DispatchKey::Python,   DispatchKey::Conjugate,
                                         DispatchKey::Negative, DispatchKey::ZeroTensor,
                                         DispatchKey::Named,    DispatchKey::Functionalize};
  return tensor.has_storage() && tensor.layout() == at::kStrided && !tensor.is_nested() &&
         !tensor.is_quantized() && !tensor.key_set().has_any(kSpecial) &&
         (tensor.is_cpu() || (tensor.is_cuda() && gpu::is_built()));
}

std::string kernel_settings() {
  using at::Float32Backend;
  using at::Float32Op;
  at::Context& context = at::globalContext();
  std::string key;
  append(key, context.userEnabledCuDNN(), context.userEnabledMkldnn(), context.benchmarkCuDNN(),
         context.deterministicCuDNN(), context.deterministicAlgorithms(),
         context.allowFP16ReductionCuBLAS(), context.allowBF16ReductionCuBLAS(),
         context.allowFP16AccumulationCuBLAS(), c10::get_default_dtype_as_scalartype());
  for (const Float32Backend backend : {Float32Backend::CUDA, Float32Backend::MKLDNN}) {
    for (const Float32Op op : {Float32Op::MATMUL, Float32Op::CONV, Float32Op::RNN}) {
      append(key, context.float32Precision(backend, op));
    }
  }
  return key;
}

std::optional<std::string> signature(std::span<const at::Tensor> tensors) {
  if (is_being_watched()) return std::nullopt;
  const at::Context& context = at::globalContext();
  std::string key = kernel_settings();
  append(key, c10::GradMode::is_enabled(), c10::InferenceMode::is_enabled(),
         c10::impl::tls_local_dispatch_key_set().excluded_.raw_repr(),
         at::autocast::get_autocast_dtype(at::kCPU), at::autocast::get_autocast_dtype(at::kCUDA),
         context.userEnabledFlashSDP(), context.userEnabledMemEfficientSDP(),
         context.userEnabledMathSDP(), context.userEnabledCuDNNSDP());

  ska::flat_hash_map<const void*, std::size_t> first_with;
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    fetch_ahead(tensors, i);
    const at::Tensor& tensor = tensors[i];
    if (!is_plain(tensor) || tensor._fw_grad(0).defined()) return std::nullopt;
    describe(tensor, [&](std::int64_t value) { append(key, value); });
    const std::size_t same = first_with.emplace(tensor.unsafeGetTensorImpl(), i).first->second;
    const std::size_t sharer =
        first_with.emplace(tensor.storage().unsafeGetStorageImpl(), i).first->second;
    append(key, tensor.is_leaf(), same, sharer, address_of(tensor) - address_of(tensors[sharer]));
  }
  return key;
}

CapturedTensors::CapturedTensors(std::vector<at::Tensor> tensors) : tensors_(std::move(tensors)) {
  for (const at::Tensor& tensor : tensors_) {
    layouts_.push_back(address_of(tensor));
    describe(tensor, [&](std::int64_t value) { layouts_.push_back(value); });
    storages_.insert(tensor.storage().unsafeGetStorageImpl());
  }
}

bool CapturedTensors::are_unchanged() const {
  auto expected = layouts_.begin();
  bool same = true;
  const auto compare = [&](std::int64_t value) { same = same && value == *expected++; };
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    fetch_ahead(tensors_, i);
    const at::Tensor& tensor = tensors_[i];
    if (!same || !tensor.has_storage()) return false;
    compare(address_of(tensor));
    describe(tensor, compare);
  }
  return same;
}

std::vector<std::uintptr_t> CapturedTensors::overlaps(std::span<const at::Tensor> inputs) const {
  std::vector<std::uintptr_t> found;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!storages_.contains(inputs[i].storage().unsafeGetStorageImpl())) continue;
    found.insert(found.end(), {i, static_cast<std::uintptr_t>(address_of(inputs[i]))});
  }
  return found;
}

Anchors::Anchors(std::span<const at::Tensor> tensors) {
  for (const at::Tensor& tensor : tensors) {
    const c10::Storage& storage = tensor.storage();
    anchors_.push_back({storage, storage.data(), storage.nbytes()});
  }
}

bool Anchors::hold() const {
  constexpr std::size_t kLead = 16;
  const auto memory_of = [this](std::size_t i) -> const c10::DataPtr& {
    return anchors_[i].storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks();
  };
  for (std::size_t i = 0; i < anchors_.size(); ++i) {
    if (i + kLead < anchors_.size()) __builtin_prefetch(&memory_of(i + kLead));
    // An allocator may give the same address again, for fewer bytes.
    const auto& [storage, address, size_bytes] = anchors_[i];
    if (memory_of(i).get() != address || storage.nbytes() != size_bytes) return false;
  }
  return true;
}

}  // namespace launcher::pytorch
