#include "ops/cuda/library.hpp"

#include <cuda.h>

#include <algorithm>

#include "device/cuda/check.hpp"
#include "launcher/text.hpp"
#include "ops/call.hpp"
#include "ops/cuda/compiler.hpp"
#include "ops/kernel/parameters.hpp"

namespace launcher::ops::cuda {
namespace {

using device::driver_function;

constexpr std::size_t kJitLogBytes = 8U << 10U;

// The driver's codes have the same numbers as the runtime's.
cudaError_t as_runtime(CUresult status) { return static_cast<cudaError_t>(status); }

std::string symbol_of(cudaKernel_t kernel) {
  static auto* const get_name = driver_function<decltype(cuKernelGetName)>("cuKernelGetName");
  const char* name = nullptr;
  device::check(as_runtime(get_name(&name, kernel)), "reading a kernel's name");
  return name;
}

// "scale<float>" for the symbol of `void scale<float>(float*)`.
std::string source_name(const std::string& symbol) {
  const std::optional<std::string> declaration = demangled(symbol);
  if (!declaration) return symbol;
  std::string_view name = *declaration;
  if (name.starts_with("void ")) name.remove_prefix(std::string_view("void ").size());
  for (int depth = 0; !name.empty() && (depth > 0 || name.back() == ')');) {
    depth += static_cast<int>(name.back() == ')') - static_cast<int>(name.back() == '(');
    name.remove_suffix(1);
  }
  return std::string(name);
}

std::vector<std::size_t> parameter_bytes(cudaKernel_t kernel) {
  static auto* const get_info =
      driver_function<decltype(cuKernelGetParamInfo)>("cuKernelGetParamInfo");
  std::vector<std::size_t> sizes;
  while (true) {
    std::size_t offset = 0;
    std::size_t size = 0;
    const CUresult status = get_info(kernel, sizes.size(), &offset, &size);
    if (status == CUDA_ERROR_INVALID_VALUE) return sizes;  // The only way to learn the count.
    device::check(as_runtime(status), "reading a kernel's parameters");
    sizes.push_back(size);
  }
}

int device_attribute(cudaDeviceAttr attribute, int ordinal) {
  int value = 0;
  device::check(cudaDeviceGetAttribute(&value, attribute, ordinal), "reading the GPU's limits");
  return value;
}

}  // namespace

int architecture_of(int ordinal) {
  return 10 * device_attribute(cudaDevAttrComputeCapabilityMajor, ordinal) +
         device_attribute(cudaDevAttrComputeCapabilityMinor, ordinal);
}

void Library::Unload::operator()(cudaLibrary_t library) const noexcept {
  device::log_if_failed(cudaLibraryUnload(library), "unloading a module");
}

Library::Library(const KernelCode& code, const std::string& entry, int ordinal)
    : name_(code.name),
      ordinal_(ordinal),
      jit_log_(kJitLogBytes, '\0'),
      jit_options_{cudaJitErrorLogBuffer, cudaJitErrorLogBufferSizeBytes},
      // NOLINTNEXTLINE(performance-no-int-to-ptr): that is how the option is passed.
      jit_values_{jit_log_.data(), reinterpret_cast<void*>(kJitLogBytes)} {
  CompiledKernel compiled;
  if (code.is_source) {
    compiled = compile_for_user(code, entry, architecture_of(ordinal));
    compiled_symbol_ = compiled.symbol;
    compiled_types_ = compiled.parameter_types;
  }
  const std::string& image = code.is_source ? compiled.image : code.bytes;
  cudaLibrary_t library = nullptr;
  check_image(cudaLibraryLoadData(&library, image.c_str(), jit_options_.data(), jit_values_.data(),
                                  static_cast<unsigned>(jit_options_.size()), nullptr, nullptr, 0));
  handle_.reset(library);
}

void Library::check_image(cudaError_t status) {
  switch (status) {
    case cudaErrorInvalidPtx:
    case cudaErrorUnsupportedPtxVersion:
      static_cast<void>(cudaGetLastError());
      throw Error(ErrorCode::kCompileFailed,
                  fmt::format("cannot compile {}: {}: {}", quote(name_), cudaGetErrorString(status),
                              printable(jit_log_.substr(0, jit_log_.find('\0')))));
    case cudaErrorInvalidKernelImage:
    case cudaErrorInvalidSource:
    case cudaErrorNoKernelImageForDevice:
      static_cast<void>(cudaGetLastError());
      refuse("this GPU cannot load {}: {}", quote(name_), cudaGetErrorString(status));
    default:
      device::check(status, "loading " + quote(name_));
  }
}

cudaKernel_t Library::find(const std::string& entry) {
  cudaKernel_t kernel = nullptr;
  const std::string& symbol = compiled_symbol_.empty() ? entry : compiled_symbol_;
  if (const cudaError_t status = cudaLibraryGetKernel(&kernel, handle_.get(), symbol.c_str());
      status != cudaErrorSymbolNotFound) {
    check_image(status);
    return kernel;
  }
  static_cast<void>(cudaGetLastError());

  unsigned count = 0;
  check_image(cudaLibraryGetKernelCount(&count, handle_.get()));
  std::vector<cudaKernel_t> all(count);
  if (count != 0) check_image(cudaLibraryEnumerateKernels(all.data(), count, handle_.get()));
  std::vector<std::string> names(count);
  std::ranges::transform(all, names.begin(),
                         [](cudaKernel_t each) { return source_name(symbol_of(each)); });
  const auto matches = std::ranges::count(names, entry);
  if (matches > 1) {
    refuse("{} has {} kernels called {}; give the mangled name of one", quote(name_), matches,
           quote(entry));
  }
  if (matches == 0) {
    const std::vector<std::string_view> known(names.begin(), names.end());
    refuse("{} has no kernel {}{}", quote(name_), quote(entry), suggestion(entry, known));
  }
  return all[static_cast<std::size_t>(std::ranges::find(names, entry) - names.begin())];
}

LoadedKernel Library::load(const std::string& entry) {
  cudaKernel_t kernel = find(entry);
  cudaFuncAttributes attributes{};
  check_image(cudaFuncGetAttributes(&attributes, kernel));

  // Past 48 KiB a kernel must opt in. Calls share the kernel, so it gets the most that any may use.
  const int max_shared_bytes = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin, ordinal_) -
                               static_cast<int>(attributes.sharedSizeBytes);
  if (attributes.maxDynamicSharedSizeBytes < max_shared_bytes) {
    device::check(
        cudaKernelSetAttributeForDevice(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                        max_shared_bytes, ordinal_),
        "raising a kernel's limit on shared memory");
  }
  const std::optional<std::string> declaration = demangled(symbol_of(kernel));
  return {kernel, parameter_bytes(kernel), attributes.maxThreadsPerBlock,
          static_cast<std::size_t>(max_shared_bytes),
          declaration ? parameter_types(*declaration) : compiled_types_};
}

}  // namespace launcher::ops::cuda
