#include "cupti.hpp"

#include "launcher/error.hpp"

#if LAUNCHER_HAS_CUDA && __has_include(<cupti_activity.h>)

#include <cupti_activity.h>
#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>

namespace launcher::check {
namespace {

constexpr std::size_t kBufferBytes = std::size_t{1} << 20U;

// CUPTI's callbacks take no argument of ours, and may come from a thread of its own.
std::mutex mutex;
std::vector<std::pair<std::uint64_t, std::uint64_t>> kernels_ns;  // Under mutex.

template <typename Function>
Function* find(const char* name) {
  static void* const library = [] {
    const char* named = std::getenv("LAUNCHER_CUPTI");
    void* opened = dlopen(named != nullptr ? named : "libcupti.so.13", RTLD_NOW);
    if (opened == nullptr) {
      throw Error(ErrorCode::kUnsupported,
                  fmt::format("{}; name the library in LAUNCHER_CUPTI", dlerror()));
    }
    return opened;
  }();
  void* function = dlsym(library, name);
  if (function == nullptr)
    throw Error(ErrorCode::kUnsupported, fmt::format("CUPTI lacks {}", name));
  return reinterpret_cast<Function*>(function);
}

template <typename Function, typename... Arguments>
void call(const char* name, Arguments... arguments) {
  const CUptiResult status = find<Function>(name)(arguments...);
  if (status == CUPTI_SUCCESS) return;
  throw Error(ErrorCode::kUnsupported, fmt::format("{} gave {}", name, static_cast<int>(status)));
}

void lend_buffer(std::uint8_t** buffer, std::size_t* size_bytes, std::size_t* most_records) {
  *buffer = static_cast<std::uint8_t*>(std::calloc(kBufferBytes, 1));
  *size_bytes = *buffer != nullptr ? kBufferBytes : 0;
  *most_records = 0;
}

void take_buffer(CUcontext, std::uint32_t, std::uint8_t* buffer, std::size_t,
                 std::size_t valid_bytes) {
  auto* const next = find<decltype(cuptiActivityGetNextRecord)>("cuptiActivityGetNextRecord");
  const std::scoped_lock lock(mutex);
  for (CUpti_Activity* record = nullptr; next(buffer, valid_bytes, &record) == CUPTI_SUCCESS;) {
    if (record->kind != CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) continue;
    const auto* kernel = reinterpret_cast<const CUpti_ActivityKernel10*>(record);
    kernels_ns.emplace_back(std::uint64_t{kernel->start}, std::uint64_t{kernel->end});
  }
  std::free(buffer);
}

}  // namespace

std::vector<Interval> profile_kernels(const std::function<void()>& work) {
  call<decltype(cuptiActivityRegisterCallbacks)>("cuptiActivityRegisterCallbacks", lend_buffer,
                                                 take_buffer);
  call<decltype(cuptiActivityEnable)>("cuptiActivityEnable", CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  work();
  call<decltype(cuptiActivityFlushAll)>("cuptiActivityFlushAll", CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  call<decltype(cuptiActivityDisable)>("cuptiActivityDisable",
                                       CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);

  const std::scoped_lock lock(mutex);
  std::erase_if(kernels_ns, [](const auto& kernel) { return kernel.first == 0; });  // Not timed.
  std::ranges::sort(kernels_ns);
  std::vector<Interval> kernels;
  kernels.reserve(kernels_ns.size());
  for (const auto& [start, end] : kernels_ns) {
    const std::uint64_t origin = kernels_ns.front().first;
    kernels.push_back(
        {static_cast<double>(start - origin) / 1e3, static_cast<double>(end - origin) / 1e3});
  }
  kernels_ns.clear();
  return kernels;
}

}  // namespace launcher::check

#else

std::vector<launcher::Interval> launcher::check::profile_kernels(const std::function<void()>&) {
  throw Error(ErrorCode::kUnsupported, "this program was built without CUPTI's headers");
}

#endif
