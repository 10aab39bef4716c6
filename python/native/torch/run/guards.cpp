#include "torch/run/guards.hpp"

#include <c10/util/flat_hash_map.h>

#include "torch/compat/keys.hpp"
#include "torch/compat/settings.hpp"
#include "torch/lower/regions.hpp"
#include "torch/run/sweep.hpp"

namespace launcher::pytorch {
namespace {

template <typename... Values>
void append(std::string& key, Values... values) {
  (key.append(reinterpret_cast<const char*>(&values), sizeof(values)), ...);
}

std::int64_t address_of(const at::Tensor& tensor) {
  const void* start = tensor.storage().unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get();
  return reinterpret_cast<std::intptr_t>(start) +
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

}  // namespace

std::optional<std::string> signature(std::span<const at::Tensor> tensors) {
  if (flushes_denormals()) return std::nullopt;
  std::string key = kernel_settings();
  const Modes modes = Modes::current();
  append(key, modes.grad, modes.cpu_dtype, modes.gpu_dtype, has_autocast_cache(),
         c10::InferenceMode::is_enabled(),
         (c10::impl::tls_local_dispatch_key_set().excluded_ - kOurKeys).raw_repr(),
         gpu::is_started() ? gpu::callers_stream(-1).device_index() : c10::DeviceIndex{0});

  ska::flat_hash_map<const void*, std::size_t> first_with;
  first_with.reserve(2 * tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    fetch_ahead(tensors, i);
    const at::Tensor& tensor = tensors[i];
    if (!is_plain(tensor) || tensor._fw_grad(0).defined()) return std::nullopt;
    const auto address = address_of(tensor);
    if (address == 0 && tensor.numel() != 0) return std::nullopt;
    describe(tensor, [&](std::int64_t value) { append(key, value); });
    const std::size_t same = first_with.emplace(tensor.unsafeGetTensorImpl(), i).first->second;
    const std::size_t sharer = first_with.emplace(storage_of(tensor), i).first->second;
    append(key, tensor.is_leaf(), tensor.storage().resizable(), same, sharer,
           address - address_of(tensors[sharer]),
           static_cast<char>(address % kAlignmentThatMatters));
  }
  return key;
}

void TensorGuards::add(const at::Tensor& tensor) {
  tensors_.push_back(tensor);
  layouts_.push_back(address_of(tensor));
  describe(tensor, [&](std::int64_t value) { layouts_.push_back(value); });
}

bool TensorGuards::hold() const {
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

void Anchors::add(const c10::Storage& storage) {
  anchors_.push_back({storage, storage.data(), storage.nbytes()});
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
