#include "device/cuda/check.hpp"

#include <fmt/core.h>

#include <cstdio>

#include "launcher/error.hpp"

namespace launcher::device {
namespace {

// The errors after which CUDA's documentation says that the process must be restarted.
bool is_fatal(cudaError_t status) {
  switch (status) {
    case cudaErrorIllegalAddress:
    case cudaErrorLaunchTimeout:
    case cudaErrorAssert:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalInstruction:
    case cudaErrorMisalignedAddress:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorTensorMemoryLeak:
    case cudaErrorECCUncorrectable:
    case cudaErrorContained:
    case cudaErrorMpsClientTerminated:
    case cudaErrorExternalDevice:
    case cudaErrorContextIsDestroyed:
      return true;
    default:
      return false;
  }
}

}  // namespace

void fail(cudaError_t status, std::string_view doing) {
  static_cast<void>(cudaGetLastError());  // Or the thread's next task would get the blame.
  ErrorCode code = ErrorCode::kDeviceError;
  if (is_fatal(status)) code = ErrorCode::kDeviceLost;
  if (status == cudaErrorMemoryAllocation) code = ErrorCode::kOutOfMemory;
  throw Error(code, fmt::format("CUDA failed while {}: {} ({})", doing, cudaGetErrorString(status),
                                cudaGetErrorName(status)));
}

void log_if_failed(cudaError_t status, std::string_view doing) noexcept {
  if (status == cudaSuccess) return;
  static_cast<void>(cudaGetLastError());
  if (is_fatal(status) || status == cudaErrorCudartUnloading) return;
  static_cast<void>(std::fprintf(stderr, "launcher: CUDA failed while %.*s: %s\n",
                                 static_cast<int>(doing.size()), doing.data(),
                                 cudaGetErrorString(status)));
}

}  // namespace launcher::device
