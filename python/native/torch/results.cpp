#include "torch/results.hpp"

#include <algorithm>

#include "torch/guards.hpp"
#include "torch/operator.hpp"
#include "torch/sweep.hpp"

namespace launcher::pytorch {
namespace {

void release_whole(void* whole) {
  c10::intrusive_ptr<c10::StorageImpl>::reclaim(static_cast<c10::StorageImpl*>(whole));
}

// Python's object for a tensor, once made, counts as a user. It may have attributes or be watched.
bool has_one_user(const at::Tensor& tensor) {
  return tensor.use_count() == 1 && tensor.weak_use_count() == 1;
}

}  // namespace

Results::Results(std::shared_ptr<const Trace> trace, std::vector<at::Tensor> exported)
    : trace_(std::move(trace)),
      exported_(std::move(exported)),
      tensors_(trace_->results.size()),
      storages_(trace_->slots.size()) {}

// The result's part of an export, which it keeps alive.
c10::DataPtr Results::share(const Result& result) const {
  const at::Tensor& memory = exported_[result.exported];
  c10::StorageImpl* whole = c10::Storage(memory.storage()).unsafeReleaseStorageImpl();
  const std::int64_t offset_bytes =
      trace_->slots[result.view.slot].offset_bytes - trace_->exports[result.exported].offset_bytes;
  return {static_cast<std::byte*>(whole->mutable_data()) + offset_bytes, whole, release_whole,
          memory.device()};
}

const at::Tensor& Results::get(std::size_t position) {
  at::Tensor& tensor = tensors_.at(position);
  if (tensor.defined()) return tensor;
  const Result& result = trace_->results[position];
  const std::int64_t size_bytes = trace_->slots[result.view.slot].size_bytes;
  c10::Storage& storage = storages_[result.view.slot];
  if (storage) {
    // Autograd must see that a write to one changes the other.
    const at::Tensor& alias = *std::ranges::find_if(tensors_, [&](const at::Tensor& other) {
      return other.defined() && other.storage().is_alias_of(storage);
    });
    tensor = make_tensor(storage, result.view);
    if (!tensor.is_inference()) {
      tensor.unsafeGetTensorImpl()->set_version_counter(
          alias.unsafeGetTensorImpl()->version_counter());
    }
    return tensor;
  }
  if (size_bytes == exported_[result.exported].numel()) {
    storage = exported_[result.exported].storage();
  } else {
    storage = {c10::Storage::use_byte_size_t(), static_cast<std::size_t>(size_bytes),
               share(result)};
  }
  tensor = make_tensor(storage, result.view);
  return tensor;
}

bool Results::can_become(const at::Tensor& old, std::size_t position) const {
  const Result& result = trace_->results.at(position);
  const View& view = result.view;
  if (!old.defined() || storages_[view.slot] || !has_one_user(old) || !is_plain(old)) {
    return false;
  }
  const c10::TensorImpl& impl = *old.unsafeGetTensorImpl();
  const c10::Storage& storage = impl.storage();
  return storage.use_count() == 1 && storage.data_ptr().get_deleter() == release_whole &&
         std::cmp_equal(storage.nbytes(), trace_->slots[view.slot].size_bytes) &&
         impl.autograd_meta() == nullptr && !old.is_inference() &&
         impl.device() == exported_[result.exported].device() && old.scalar_type() == view.dtype &&
         impl.storage_offset() == view.offset && impl.sizes() == at::IntArrayRef(view.sizes) &&
         impl.strides() == at::IntArrayRef(view.strides);
}

void Results::set_grads(std::span<const at::Tensor> owners, std::span<const int> choices) {
  TORCH_CHECK(owners.size() == choices.size(), "there must be one choice for each owner");
  std::vector<at::Tensor> grads(owners.size());
  for (std::size_t i = 0; i < owners.size(); ++i) {
    fetch_ahead(owners, i);
    if (choices[i] != kSameGrad) grads[i] = std::move(owners[i].mutable_grad());
  }
  for (std::size_t i = 0; i < owners.size(); ++i) {
    fetch_ahead(grads, i);
    if (choices[i] == kSameGrad || choices[i] == kNoGrad) continue;
    const auto position = static_cast<std::size_t>(choices[i]);
    if (can_become(grads[i], position)) {
      const Result& result = trace_->results[position];
      storages_[result.view.slot] = grads[i].storage();
      storages_[result.view.slot].set_data_ptr_noswap(share(result));
      tensors_[position] = std::move(grads[i]);
    }
    owners[i].mutable_grad() = get(position);
  }
}

}  // namespace launcher::pytorch
