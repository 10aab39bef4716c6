#include "ops/cuda/toolkit.hpp"

#include <cuda_runtime_api.h>
#include <dlfcn.h>
#include <fmt/core.h>

namespace launcher::ops::cuda {

std::filesystem::path toolkit_library_folder() {
  Dl_info runtime{};
  if (dladdr(reinterpret_cast<void*>(&cudaRuntimeGetVersion), &runtime) == 0) return {};
  return std::filesystem::path(runtime.dli_fname).parent_path();
}

SharedLibrary open_toolkit_library(const std::string& name) {
  const std::string file = fmt::format("lib{}.so.{}", name, CUDART_VERSION / 1000);
  try {
    // By its bare name first, which finds a copy that the process already holds.
    return {file, ErrorCode::kUnsupported};
  } catch (const Error&) {
    return {toolkit_library_folder() / file, ErrorCode::kUnsupported};
  }
}

}  // namespace launcher::ops::cuda
