#pragma once

#include <cstddef>

namespace launcher::pytorch::gpu {

/// While one exists, it is asked first for whatever its thread allocates from PyTorch's CUDA
/// allocator. Most operators cannot be told where to put a result; this is how they are made to.
///
/// The first one puts a forwarding allocator in front of PyTorch's, for the rest of the process.
class AllocatorHook {
 public:
  AllocatorHook();
  AllocatorHook(const AllocatorHook&) = delete;
  AllocatorHook& operator=(const AllocatorHook&) = delete;
  virtual ~AllocatorHook();

  /// Null leaves the allocation to PyTorch.
  virtual void* take(std::size_t /*size_bytes*/) { return nullptr; }
  /// Whether `address` came from take().
  virtual bool give_back(void* /*address*/) noexcept { return false; }
  /// PyTorch made an allocation.
  virtual void note(void* /*address*/, std::size_t /*size_bytes*/) {}

 private:
  AllocatorHook* outer_;
};

}  // namespace launcher::pytorch::gpu
