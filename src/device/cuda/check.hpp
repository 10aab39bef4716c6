#pragma once

#include <cuda_runtime_api.h>

#include <string>
#include <string_view>

namespace launcher::device {

/// Throws the Error that fits a failed CUDA call: kDeviceLost if the context is dead,
/// kOutOfMemory, else kDeviceError. `doing` completes "CUDA failed while ...".
[[noreturn]] void fail(cudaError_t status, std::string_view doing);

inline void check(cudaError_t status, std::string_view doing) {
  if (status != cudaSuccess) fail(status, doing);
}

/// The driver is looked up, not linked, so that programs start where there is none.
template <typename Function>
Function* driver_function(const char* name) {
  constexpr unsigned kVersion = 12040;
  void* address = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &address, kVersion, cudaEnableDefault, nullptr),
        "looking up a driver function");
  if (address == nullptr) fail(cudaErrorSymbolNotFound, std::string("looking up ") + name);
  return reinterpret_cast<Function*>(address);
}

/// For destructors. It keeps quiet about a context that is dead or being unloaded.
void log_if_failed(cudaError_t status, std::string_view doing) noexcept;

}  // namespace launcher::device
