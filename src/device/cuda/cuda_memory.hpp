#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "device/cuda/handle.hpp"

namespace launcher::device {

/// Device and pinned memory that is freed without waiting for running kernels, as cudaFree and
/// cudaFreeHost would. Any thread may call it.
class CudaMemory {
 public:
  explicit CudaMemory(int ordinal);

  static std::size_t free_bytes();
  std::shared_ptr<void> allocate_device(std::size_t size_bytes);
  std::shared_ptr<void> allocate_pinned(std::size_t size_bytes);
  /// See Device::trim().
  void trim() noexcept;

 private:
  using Pinned = Handle<void*, cudaFreeHost>;

  /// Freeing waits for running kernels, so pinned blocks are reused while that keeps few of them.
  std::shared_ptr<void> lend(Pinned block, std::size_t size_bytes);
  void free_retired() noexcept;
  void trim_pool() noexcept;

  Handle<cudaMemPool_t, cudaMemPoolDestroy> pool_;
  StreamHandle stream_;  // Carries only allocations and frees.
  std::mutex mutex_;
  std::multimap<std::size_t, Pinned> retired_;  // Under mutex_. By size.
  std::size_t retired_bytes_ = 0;               // Under mutex_.
};

}  // namespace launcher::device
