#include <fmt/core.h>
#include <pthread.h>

#include <array>
#include <charconv>

#include "device/cpu/cpu_device.hpp"
#include "device/device.hpp"
#include "device/fork.hpp"
#include "launcher/text.hpp"

#if LAUNCHER_HAS_CUDA
#include "device/cuda/cuda_device.hpp"
#endif

namespace launcher::device {
namespace {

std::unique_ptr<Device> open_gpu([[maybe_unused]] int ordinal) {
#if LAUNCHER_HAS_CUDA
  return open_cuda(ordinal);
#else
  throw Error(ErrorCode::kNoDevice, "this build has no CUDA: it was made without the toolkit");
#endif
}

std::unique_ptr<Device> open_best() {
  std::unique_ptr<Device> device;
  try {
    device = open_gpu(0);
    device->set_reason("the first GPU");
  } catch (const Error& error) {
    device = open_cpu();
    device->set_reason(error.what());
  }
  return device;
}

}  // namespace

std::unique_ptr<Device> open_device(const std::string& name) {
  refuse_if_forked();
  watch_for_forks();
  if (name == "auto") return open_best();
  if (name == "cpu") return open_cpu();
  if (name == "cuda") return open_gpu(0);
  constexpr std::string_view kPrefix = "cuda:";
  if (name.starts_with(kPrefix)) {
    int ordinal = -1;
    const char* end = name.data() + name.size();
    if (std::from_chars(name.data() + kPrefix.size(), end, ordinal).ptr == end && ordinal >= 0) {
      return open_gpu(ordinal);
    }
  }
  constexpr std::array<std::string_view, 3> kKnown{"auto", "cpu", "cuda:0"};
  throw Error(ErrorCode::kInvalidArgument,
              fmt::format("unknown device {}{}; use auto, cpu or cuda:N", quote(name),
                          suggestion(name, kKnown)));
}

std::shared_ptr<void> Device::find_shared(std::type_index type,
                                          const std::function<std::shared_ptr<void>()>& make) {
  const std::scoped_lock lock(shared_mutex_);
  std::shared_ptr<void>& object = shared_[type];
  if (!object) object = make();
  return object;
}

void Device::drop_shared() noexcept { shared_.clear(); }

Error out_of_memory(std::string_view where, std::size_t asked_bytes, std::size_t free_bytes) {
  return {
      ErrorCode::kOutOfMemory,
      fmt::format("out of {} memory: asked for {} bytes ({}), and {} bytes ({}) are free", where,
                  asked_bytes, format_bytes(asked_bytes), free_bytes, format_bytes(free_bytes))};
}

void name_thread(const std::string& name) noexcept {
  std::array<char, 16> shortened{};  // The kernel's limit.
  name.copy(shortened.data(), shortened.size() - 1);
  pthread_setname_np(pthread_self(), shortened.data());
#if LAUNCHER_HAS_CUDA
  name_thread_for_profiler(name);
#endif
}

}  // namespace launcher::device
