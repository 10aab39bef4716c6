#include "torch/run/copies.hpp"

#include <c10/core/CPUAllocator.h>
#include <c10/core/DeviceGuard.h>

#include <cstring>

namespace launcher::pytorch {

c10::Storage allocate_storage(std::int64_t size_bytes, c10::Device device) {
  const c10::OptionalDeviceGuard on_device(device.is_cpu() ? std::nullopt : std::optional(device));
  return {c10::Storage::use_byte_size_t(), size_bytes,
          device.is_cpu() ? c10::GetCPUAllocator() : gpu::allocator(), true};
}

void Copies::add(const Place& to, const void* from) {
  const auto size_bytes = static_cast<std::size_t>(to.size_bytes);
  if (size_bytes == 0) return;
  if (to.device.is_cpu()) {
    std::memcpy(to.address, from, size_bytes);
    return;
  }
  device_ = to.device.index();
  held_.push_back({to.address, from, size_bytes});
}

void Copies::flush() {
  if (!held_.empty()) gpu::copy_many(device_, held_);
  held_.clear();
}

}  // namespace launcher::pytorch
