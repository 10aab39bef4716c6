#include "torch/run/guards.hpp"

#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/forward_grad.h>

#include "torch/compat/keys.hpp"
#include "torch/compat/settings.hpp"
#include "torch/lower/regions.hpp"
#include "torch/run/sweep.hpp"

namespace launcher::pytorch {
namespace {

// Seven bits to a byte, since Python hashes all of a signature on every call.
class Numbers {
 public:
  template <typename... Values>
  void add(Values... values) {
    (add_one(static_cast<std::uint64_t>(values)), ...);
  }
  void append_to(std::string& text) const { text.append(bytes_.data(), bytes_.size()); }

 private:
  void add_one(std::uint64_t value) {
    constexpr std::uint64_t kMore = 0x80;
    for (; value >= kMore; value >>= 7U) bytes_.push_back(static_cast<char>(value | kMore));
    bytes_.push_back(static_cast<char>(value));
  }

  c10::SmallVector<char, 1024> bytes_;
};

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
  Numbers numbers;
  const Modes modes = Modes::current();
  numbers.add(modes.grad, modes.cpu_dtype, modes.gpu_dtype, has_autocast_cache(),
              c10::InferenceMode::is_enabled(),
              (c10::impl::tls_local_dispatch_key_set().excluded_ - kOurKeys).raw_repr(),
              gpu::is_started() ? gpu::callers_stream(-1).device_index() : c10::DeviceIndex{0});

  const bool may_have_tangents = torch::autograd::ForwardADLevel::try_get_by_idx(0) != nullptr;
  ska::flat_hash_map<const void*, std::size_t> first_with;
  first_with.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    fetch_ahead(tensors, i);
    const at::Tensor& tensor = tensors[i];
    if (!is_plain(tensor) || (may_have_tangents && tensor._fw_grad(0).defined()))
      return std::nullopt;
    const auto address = address_of(tensor);
    if (address == 0 && tensor.numel() != 0) return std::nullopt;
    describe(tensor, [&](std::int64_t value) { numbers.add(value); });
    const std::size_t sharer = first_with.emplace(storage_of(tensor), i).first->second;
    numbers.add(tensor.is_leaf(), tensor.storage().resizable(), address % kAlignmentThatMatters,
                i - sharer);
    if (sharer == i) continue;
    first_with.emplace(tensors[sharer].unsafeGetTensorImpl(), sharer);
    numbers.add(first_with.emplace(tensor.unsafeGetTensorImpl(), i).first->second,
                address - address_of(tensors[sharer]));
  }
  std::string key = kernel_settings();
  numbers.append_to(key);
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
    if (!same || !tensor.has_storage() || is_copied_on_write(tensor.storage())) return false;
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
