#include "torch/copies.hpp"

#include <ATen/ops/_foreach_copy.h>

namespace launcher::pytorch {
namespace {

// Past this, a copy is worth a launch of its own.
constexpr std::int64_t kMaxBatchedBytes = std::int64_t{1} << 20U;

// One kernel copies words several times faster than it copies bytes.
at::Tensor flat(const Place& place, bool as_words) {
  const std::int64_t count = as_words ? place.size_bytes / 4 : place.size_bytes;
  return make_tensor(borrow(place),
                     {.dtype = as_words ? at::kInt : at::kByte, .sizes = {count}, .strides = {1}});
}

}  // namespace

void Copies::add(const Place& to, void* from) {
  if (to.size_bytes == 0) return;
  const auto bits = reinterpret_cast<std::uintptr_t>(to.address) |
                    reinterpret_cast<std::uintptr_t>(from) |
                    static_cast<std::uintptr_t>(to.size_bytes);
  const Place source{from, to.size_bytes, to.device};
  if (to.device.is_cpu() || bits % 4 != 0 || to.size_bytes > kMaxBatchedBytes) {
    flat(to, false).copy_(flat(source, false));
    return;
  }
  to_.push_back(flat(to, true));
  from_.push_back(flat(source, true));
}

void Copies::flush() {
  if (to_.size() == 1) to_[0].copy_(from_[0]);
  if (to_.size() > 1) at::_foreach_copy_(to_, from_);
  to_.clear();
  from_.clear();
}

}  // namespace launcher::pytorch
