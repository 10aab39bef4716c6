#include "device/cuda/cuda_sharing.hpp"

#include <cuda.h>
#include <fmt/core.h>

#include <bit>

#include "launcher/error.hpp"

namespace launcher::device {
namespace {

// What CUDA refuses here is the caller's mistake, unless the device is lost or full.
void check_argument(cudaError_t status, std::string_view doing, std::string_view advice) {
  try {
    check(status, doing);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::kDeviceError) throw;
    throw Error(ErrorCode::kInvalidArgument, fmt::format("{}; {}", error.what(), advice));
  }
}

std::size_t bytes_from(void* address) {
  CUdeviceptr base = 0;
  std::size_t size_bytes = 0;
  const auto start = reinterpret_cast<CUdeviceptr>(address);
  auto* range = driver_function<decltype(cuMemGetAddressRange)>("cuMemGetAddressRange");
  check(static_cast<cudaError_t>(range(&base, &size_bytes, start)), "measuring shared memory");
  return base + size_bytes - start;
}

}  // namespace

std::shared_ptr<void> open_cuda_memory(const IpcHandle& handle, std::size_t offset_bytes,
                                       std::size_t size_bytes) {
  void* address = nullptr;
  const cudaError_t status = cudaIpcOpenMemHandle(
      &address, std::bit_cast<cudaIpcMemHandle_t>(handle), cudaIpcMemLazyEnablePeerAccess);
  check_argument(
      status, "opening a memory handle",
      status == cudaErrorAlreadyMapped
          ? "memory that was freed in its place is still shared: release memory before freeing it"
          : "it must name a live cudaMalloc allocation of another process, which PyTorch's "
            "memory is not under expandable_segments or backend:cudaMallocAsync");
  std::shared_ptr<void> whole(address, Destroyer<cudaIpcCloseMemHandle>{});
  const std::size_t whole_bytes = bytes_from(address);
  if (offset_bytes > whole_bytes || size_bytes > whole_bytes - offset_bytes) {
    throw Error(ErrorCode::kInvalidArgument,
                fmt::format("{} bytes at offset {} lie outside the shared allocation of {} bytes",
                            size_bytes, offset_bytes, whole_bytes));
  }
  return {std::move(whole), static_cast<std::byte*>(address) + offset_bytes};
}

std::shared_ptr<void> pin_for_cuda(void* address, std::size_t size_bytes) {
  check_argument(cudaHostRegister(address, size_bytes, cudaHostRegisterDefault), "pinning memory",
                 "it must be writable host memory, no part of which is pinned already");
  return {address, Destroyer<cudaHostUnregister>{}};
}

EventHandle open_cuda_event(const IpcHandle& handle) {
  cudaEvent_t event = nullptr;
  check_argument(cudaIpcOpenEventHandle(&event, std::bit_cast<cudaIpcEventHandle_t>(handle)),
                 "opening an event handle",
                 "it must name a live event of another process, made with cudaEventInterprocess");
  return EventHandle(event);
}

}  // namespace launcher::device
