#include "torch/lower/regions.hpp"

#include "torch/operators/exposure.hpp"

namespace launcher::pytorch {

std::size_t Regions::add(const at::Tensor& tensor) {
  const c10::Storage& storage = tensor.storage();
  rename(storage, all.size());
  all.push_back({.device = tensor.device(),
                 .size_bytes = static_cast<std::int64_t>(storage.nbytes()),
                 .storage_address = storage.data(),
                 .storage_bytes = storage.nbytes(),
                 .is_exposed = is_exposed(storage)});
  return all.size() - 1;
}

std::size_t Regions::add_captured(const at::Tensor& tensor) {
  Region& region = all[add(tensor)];
  region.fixed_address = region.storage_address;
  region.kept = tensor.storage();
  region.has_contents = true;
  return all.size() - 1;
}

void Regions::add_inputs(std::span<const at::Tensor> tensors, std::size_t first_index) {
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const auto [first, end] = Layout::of(tensors[i]).extent();
    const auto address = reinterpret_cast<std::intptr_t>(tensors[i].storage().data()) + first;
    const std::int64_t start = end == first ? first : first - (address % kAlignmentThatMatters);
    if (const auto slot = known(storage_of(tensors[i]))) {
      Region& region = all[*slot];
      const std::int64_t growth = std::max<std::int64_t>(region.start_bytes - start, 0);
      region.start_bytes -= growth;
      region.input_start -= growth;
      region.size_bytes = std::max(region.size_bytes + growth, end - region.start_bytes);
      continue;
    }
    Region& region = all[add(tensors[i])];
    region.start_bytes = start;
    region.size_bytes = end - start;
    region.input = first_index + i;
    region.input_start = start - first;
    region.has_contents = true;
  }
}

bool Regions::expect(const at::Tensor& tensor, std::optional<std::size_t> input) {
  if (const auto slot = known(storage_of(tensor))) return !input && all[*slot].fixed_address;
  const auto [entry, is_new] = expected_.emplace(storage_of(tensor), Expected{tensor, input});
  return is_new || (!input && !entry->second.input);
}

void Regions::rename(const c10::Storage& storage, std::size_t slot) {
  pins_.push_back(storage.getWeakStorageImpl());
  slots_[storage.unsafeGetStorageImpl()] = slot;
}

std::optional<std::size_t> Regions::known(const c10::StorageImpl* storage) const {
  const auto found = slots_.find(storage);
  return found == slots_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<std::size_t> Regions::find(const at::Tensor& tensor) {
  if (const auto slot = known(storage_of(tensor))) return slot;
  const auto found = expected_.find(storage_of(tensor));
  if (found == expected_.end()) return std::nullopt;
  const Expected expected = std::move(found->second);
  expected_.erase(found);
  if (!expected.input) return add_captured(tensor);
  add_inputs({&expected.tensor, 1}, *expected.input);
  return all.size() - 1;
}

View Regions::view(const at::Tensor& tensor) {
  if (!is_plain(tensor)) {
    throw Refusal(
        "uses a tensor that is sparse, nested, quantized, named, a subclass, or on a "
        "device that this build cannot run");
  }
  const auto slot = find(tensor);
  if (!slot) {
    throw Refusal(c10::str("uses a tensor of shape ", tensor.sizes(),
                           " that is neither an argument nor a variable"));
  }
  const Region& region = all[*slot];
  if (tensor.storage().data() != region.storage_address ||
      tensor.storage().nbytes() != region.storage_bytes) {
    throw Refusal("resizes a tensor's storage");
  }
  View view{*slot, Layout::of(tensor)};
  if (!region.input) return view;
  const auto [first, end] = view.layout.extent();
  const std::int64_t start = end == first ? 0 : first - region.start_bytes;
  if (start < 0 || start % view.layout.element_bytes() != 0 ||
      start + (end - first) > region.size_bytes) {
    throw Refusal("reads an argument's storage beyond the argument");
  }
  view.layout.offset = start / view.layout.element_bytes();
  return view;
}

void Regions::close() {
  slots_ = {};
  expected_ = {};
  pins_ = {};
}

}  // namespace launcher::pytorch
