#include "device/cuda/cuda_memory.hpp"

#include <cstdint>
#include <limits>

#include "device/device.hpp"
#include "device/host_memory.hpp"

namespace launcher::device {
namespace {

// trim() keeps this much, so that a stream of small new jobs never goes to the system.
constexpr std::size_t kKeptBytes = std::size_t{64} << 20U;
constexpr std::size_t kMaxRetiredBytes = std::size_t{1} << 30U;
constexpr std::size_t kWorthCheckingBytes = std::size_t{1} << 30U;

}  // namespace

CudaMemory::CudaMemory(int ordinal) : stream_(create_stream_handle()) {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location = {cudaMemLocationTypeDevice, ordinal};
  cudaMemPool_t pool = nullptr;
  check(cudaMemPoolCreate(&pool, &properties), "creating a memory pool");
  pool_.reset(pool);
  auto never = std::numeric_limits<std::uint64_t>::max();
  check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &never),
        "setting up a memory pool");
}

std::size_t CudaMemory::free_bytes() {
  std::size_t unused_bytes = 0;
  std::size_t total_bytes = 0;
  check(cudaMemGetInfo(&unused_bytes, &total_bytes), "asking for the free memory");
  return unused_bytes;
}

std::shared_ptr<void> CudaMemory::allocate_device(std::size_t size_bytes) {
  // The pool takes all the free memory before it refuses, and other processes go short meanwhile.
  if (size_bytes >= kWorthCheckingBytes && size_bytes > free_bytes()) {
    trim_pool();
    if (const std::size_t left = free_bytes(); size_bytes > left + kKeptBytes) {
      throw out_of_memory("device", size_bytes, left);
    }
  }
  void* address = nullptr;
  const cudaError_t status =
      cudaMallocFromPoolAsync(&address, size_bytes, pool_.get(), stream_.get());
  if (status == cudaErrorMemoryAllocation || status == cudaErrorInvalidValue) {
    static_cast<void>(cudaGetLastError());
    trim_pool();  // The pool keeps what it gathered for the failed request.
    throw out_of_memory("device", size_bytes, free_bytes());
  }
  check(status, "allocating device memory");
  std::shared_ptr<void> owner(address, [this](void* bytes) {
    log_if_failed(cudaFreeAsync(bytes, stream_.get()), "freeing device memory");
  });
  check(cudaStreamSynchronize(stream_.get()), "allocating device memory");
  return owner;
}

std::shared_ptr<void> CudaMemory::allocate_pinned(std::size_t size_bytes) {
  std::unique_lock lock(mutex_);
  if (const auto fit = retired_.lower_bound(size_bytes);
      fit != retired_.end() && fit->first <= 2 * size_bytes) {
    auto block = retired_.extract(fit);
    retired_bytes_ -= block.key();
    lock.unlock();
    return lend(std::move(block.mapped()), block.key());
  }
  const bool too_many = retired_bytes_ > kMaxRetiredBytes;
  lock.unlock();
  if (too_many || size_bytes > available_host_bytes()) free_retired();

  const std::size_t available = available_host_bytes();
  void* address = nullptr;
  const cudaError_t status = size_bytes > available
                                 ? cudaErrorMemoryAllocation
                                 : cudaHostAlloc(&address, size_bytes, cudaHostAllocDefault);
  if (status == cudaErrorMemoryAllocation) {
    static_cast<void>(cudaGetLastError());
    throw out_of_memory("pinned host", size_bytes, available);
  }
  check(status, "allocating pinned memory");
  return lend(Pinned(address), size_bytes);
}

std::shared_ptr<void> CudaMemory::lend(Pinned block, std::size_t size_bytes) {
  return {block.release(), [this, size_bytes](void* bytes) {
            const std::scoped_lock lock(mutex_);
            retired_.emplace(size_bytes, bytes);
            retired_bytes_ += size_bytes;
          }};
}

void CudaMemory::free_retired() noexcept {
  std::multimap<std::size_t, Pinned> retired;
  const std::scoped_lock lock(mutex_);
  retired.swap(retired_);
  retired_bytes_ = 0;
}

void CudaMemory::trim() noexcept {
  free_retired();
  trim_pool();
}

void CudaMemory::trim_pool() noexcept {
  log_if_failed(cudaStreamSynchronize(stream_.get()), "freeing device memory");
  log_if_failed(cudaMemPoolTrimTo(pool_.get(), kKeptBytes), "returning device memory");
}

}  // namespace launcher::device
