#include "device/cpu/cpu_device.hpp"

#include <fmt/core.h>

#include <cstring>

#include "device/host_memory.hpp"
#include "sync/cores.hpp"

namespace launcher::device {
namespace {

[[noreturn]] void refuse_handle() {
  throw Error(ErrorCode::kUnsupported, "a CUDA IPC handle needs a GPU, and this is the CPU device");
}

class CpuDevice final : public Device {
 public:
  CpuDevice()
      : Device({.kind = DeviceKind::kCpu,
                .name = "cpu",
                .description = fmt::format("{} cores", usable_cores()),
                .hardware_queues = 32,
                .processors = usable_cores(),
                .memory_bytes = total_host_bytes()}) {}

  [[nodiscard]] int ordinal() const noexcept override { return 0; }

  std::unique_ptr<OwnedStream> create_stream(const std::string& name, int /*priority*/) override {
    return create_cpu_stream(name);
  }
  std::unique_ptr<Event> create_event(bool /*timed*/) override { return create_cpu_event(); }

  std::shared_ptr<void> allocate(std::size_t size_bytes, Memory /*memory*/) override {
    return allocate_pageable(size_bytes);
  }
  [[nodiscard]] std::size_t free_bytes() override { return available_host_bytes(); }

  std::shared_ptr<void> open_memory(const IpcHandle& /*handle*/, std::size_t /*offset_bytes*/,
                                    std::size_t /*size_bytes*/) override {
    refuse_handle();
  }
  std::shared_ptr<void> pin(void* address, std::size_t /*size_bytes*/) override {
    return {address, [](void* /*still_the_callers*/) {}};
  }
  std::unique_ptr<Event> open_event(const IpcHandle& /*handle*/) override { refuse_handle(); }

  // So that transfers take the same way as on a GPU, and are tested without one.
  bool is_pinned(const void* /*address*/) override { return false; }

  void copy(void* to, const void* from, std::size_t size_bytes, Stream stream) override {
    stream.enqueue([=] { std::memcpy(to, from, size_bytes); });
  }

  std::unique_ptr<Recording> record(const RecordingScript& script, Stream /*stream*/) override {
    return record_on_cpu(script);
  }
};

}  // namespace

std::unique_ptr<Device> open_cpu() { return std::make_unique<CpuDevice>(); }

}  // namespace launcher::device
