#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "device/cuda/handle.hpp"

namespace launcher::device {

/// Device and pinned memory that is freed without waiting for running kernels, as cudaFree and
/// cudaFreeHost would. Any thread may call it.
class CudaMemory {
 public:
  explicit CudaMemory(int ordinal);

  std::shared_ptr<void> allocate_device(std::size_t size_bytes);
  std::shared_ptr<void> allocate_pinned(std::size_t size_bytes);
  /// See Device::trim().
  void trim() noexcept;

 private:
  using Pinned = Handle<void*, cudaFreeHost>;

  Handle<cudaMemPool_t, cudaMemPoolDestroy> pool_;
  StreamHandle stream_;  // Carries only allocations and frees.
  std::mutex mutex_;
  std::vector<Pinned> retired_;  // Under mutex_. Emptied by trim().
};

}  // namespace launcher::device
