#pragma once

#include <vector>

#include "torch/lower/operator.hpp"

namespace launcher::pytorch {

/// Memory from PyTorch's own allocator, as an operator's result would have.
c10::Storage allocate_storage(std::int64_t size_bytes, c10::Device device);

inline std::byte* bytes_of(const c10::Storage& storage) {
  return static_cast<std::byte*>(const_cast<void*>(storage.data()));  // NOLINT(*-const-cast)
}

/// Copies of bytes. Those on a GPU go to the caller's current stream, and share launches.
class Copies {
 public:
  /// `from` is on the same device, and as long.
  void add(const Place& to, const void* from);
  /// Starts those that add() held back.
  void flush();

 private:
  c10::DeviceIndex device_ = 0;
  std::vector<gpu::Copy> held_;
};

}  // namespace launcher::pytorch
