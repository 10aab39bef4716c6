#include "device/cuda/cuda_device.hpp"

#include <cuda.h>
#include <fmt/core.h>
#include <nvtx3/nvToolsExt.h>
#include <nvtx3/nvToolsExtCudaRt.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "device/cuda/cuda_memory.hpp"
#include "device/cuda/cuda_sharing.hpp"
#include "device/cuda/decide.hpp"
#include "device/host_memory.hpp"

namespace launcher::device {
namespace {

class CudaEvent final : public Event {
 public:
  explicit CudaEvent(bool timed) {
    cudaEvent_t event = nullptr;
    check(cudaEventCreateWithFlags(&event, timed ? cudaEventDefault : cudaEventDisableTiming),
          "creating an event");
    event_.reset(event);
  }
  explicit CudaEvent(EventHandle event) : event_(std::move(event)) {}

  void record(Stream stream) override {
    check(cudaEventRecord(event_.get(), stream), "recording an event");
  }
  void record_in_replay(Stream stream) override {
    check(cudaEventRecordWithFlags(event_.get(), stream, cudaEventRecordExternal),
          "capturing an event");
  }
  void await_on(Stream stream) override {
    check(cudaStreamWaitEvent(stream, event_.get(), 0), "waiting for an input");
  }
  bool done() override {
    const cudaError_t status = cudaEventQuery(event_.get());
    if (status == cudaErrorNotReady) return false;
    check(status, "running");
    return true;
  }
  double microseconds_since(Event& earlier) override {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, dynamic_cast<CudaEvent&>(earlier).event_.get(),
                               event_.get()),
          "reading a time");
    return milliseconds * 1e3;
  }

 private:
  EventHandle event_;
};

class CudaStream final : public OwnedStream {
 public:
  CudaStream(const std::string& name, int cuda_priority)
      : stream_(create_stream_handle(cuda_priority)) {
    nvtxNameCudaStreamA(stream_.get(), name.c_str());
  }

  Stream view() noexcept override { return stream_.get(); }
  void recover() noexcept override {
    log_if_failed(cudaStreamSynchronize(stream_.get()), "draining a stream");
  }

 private:
  StreamHandle stream_;
};

// cudaSetDevice cannot be undone on a thread that had no device, so scopes use the driver's stack
// of contexts.
struct Contexts {
  decltype(cuCtxGetCurrent)* get = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  decltype(cuCtxSetCurrent)* set = driver_function<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
  decltype(cuCtxPushCurrent)* push =
      driver_function<decltype(cuCtxPushCurrent)>("cuCtxPushCurrent");
  decltype(cuCtxPopCurrent)* pop = driver_function<decltype(cuCtxPopCurrent)>("cuCtxPopCurrent");

  [[nodiscard]] CUcontext current() const {
    CUcontext context = nullptr;
    check(static_cast<cudaError_t>(get(&context)), "asking for the current context");
    return context;
  }
};

int number_in_environment(const char* name, int otherwise) {
  const char* text = std::getenv(name);
  if (text != nullptr) std::from_chars(text, text + std::string_view(text).size(), otherwise);
  return otherwise;
}

// 0 where the card does not tell.
double peak_bytes_per_second(int ordinal, const cudaDeviceProp& properties) {
  int kilohertz = 0;
  log_if_failed(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrMemoryClockRate, ordinal),
                "asking for the memory's clock");
  constexpr double kTransfersPerCycle = 2;
  return kTransfersPerCycle * kilohertz * 1e3 * properties.memoryBusWidth / 8;
}

DeviceInfo describe(int ordinal, const cudaDeviceProp& properties) {
  DeviceInfo info{
      .kind = DeviceKind::kCuda,
      .name = fmt::format("cuda:{}", ordinal),
      .description = properties.name,
      .hardware_queues = std::clamp(number_in_environment("CUDA_DEVICE_MAX_CONNECTIONS", 8), 1, 32),
      .processors = properties.multiProcessorCount,
      .memory_bytes = properties.totalGlobalMem,
      .memory_bytes_per_second = peak_bytes_per_second(ordinal, properties),
      .launch_blocking = number_in_environment("CUDA_LAUNCH_BLOCKING", 0) != 0};
  if (info.launch_blocking) {
    info.warnings.emplace_back(
        "CUDA_LAUNCH_BLOCKING is set: every launch waits for its kernel, so little can overlap; "
        "unset it where the launcher or its daemon starts");
  }
  return info;
}

class CudaDevice final : public Device {
 public:
  CudaDevice(int ordinal, const cudaDeviceProp& properties, const Contexts& contexts)
      : Device(describe(ordinal, properties)),
        ordinal_(ordinal),
        early_launch_(properties.major >= 9),
        contexts_(contexts),
        context_(contexts.current()),
        memory_(std::make_unique<CudaMemory>(ordinal)) {
    check(cudaDeviceGetStreamPriorityRange(nullptr, &top_priority_),
          "asking for stream priorities");
    // Later, loading it could wait for other jobs' kernels. Only a recorded loop needs it.
    cudaFuncAttributes attributes{};
    log_if_failed(cudaFuncGetAttributes(&attributes, decide_kernel()), "loading a kernel");
  }

  // On a thread with no context, the runtime would open the first GPU just to release things.
  ~CudaDevice() override {
    const Scope scope(*this);
    drop_shared();
    memory_.reset();
  }

  [[nodiscard]] int ordinal() const noexcept override { return ordinal_; }

  std::unique_ptr<OwnedStream> create_stream(const std::string& name, int priority) override {
    return std::make_unique<CudaStream>(name, top_priority_ * priority / kMaxPriority);
  }
  std::unique_ptr<Event> create_event(bool timed) override {
    return std::make_unique<CudaEvent>(timed);
  }

  std::shared_ptr<void> allocate(std::size_t size_bytes, Memory memory) override {
    if (memory == Memory::kHost) return allocate_pageable(size_bytes);
    return memory == Memory::kPinned ? memory_->allocate_pinned(size_bytes)
                                     : memory_->allocate_device(size_bytes);
  }
  [[nodiscard]] std::size_t free_bytes() override { return CudaMemory::free_bytes(); }
  void trim() noexcept override { memory_->trim(); }

  bool is_pinned(const void* address) override {
    cudaPointerAttributes attributes{};
    check(cudaPointerGetAttributes(&attributes, address), "inspecting an address");
    return attributes.type != cudaMemoryTypeUnregistered;
  }
  void copy(void* to, const void* from, std::size_t size_bytes, Stream stream) override {
    check(cudaMemcpyAsync(to, from, size_bytes, cudaMemcpyDefault, stream), "starting a copy");
  }

  std::shared_ptr<void> open_memory(const IpcHandle& handle, std::size_t offset_bytes,
                                    std::size_t size_bytes) override {
    return open_cuda_memory(handle, offset_bytes, size_bytes);
  }
  std::shared_ptr<void> pin(void* address, std::size_t size_bytes) override {
    return pin_for_cuda(address, size_bytes);
  }
  std::unique_ptr<Event> open_event(const IpcHandle& handle) override {
    return std::make_unique<CudaEvent>(open_cuda_event(handle));
  }

  std::unique_ptr<Recording> record(const RecordingScript& script, Stream stream) override {
    return record_on_cuda(script, stream, early_launch_);
  }

  void require_live(Stream callers) override {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    check(cudaStreamIsCapturing(callers, &status), "inspecting the caller's stream");
    if (status == cudaStreamCaptureStatusNone) return;
    throw Error(ErrorCode::kInvalidArgument,
                "a job cannot be ordered against a stream that is being captured");
  }

  void check_launches() override {
    const cudaError_t status = cudaGetLastError();
    if (status != cudaErrorNotReady) check(status, "launching");
  }

  [[nodiscard]] bool profiler_attached() const noexcept override { return profiler_attached_; }
  std::uint64_t begin_range(const std::string& name) noexcept override {
    return nvtxRangeStartA(name.c_str());
  }
  void end_range(std::uint64_t range) noexcept override { nvtxRangeEnd(range); }
  void push_range(const std::string& name) noexcept override { nvtxRangePushA(name.c_str()); }
  void pop_range() noexcept override { nvtxRangePop(); }

 private:
  // Relaxed mode keeps our event queries from breaking a capture on one of the caller's threads.
  // Failures are left to the next call, which can report them.
  int enter() noexcept override {
    static_cast<void>(contexts_.push(context_));
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode));
    static_cast<void>(cudaGetLastError());
    return mode;
  }
  void leave(int saved) noexcept override {
    auto mode = static_cast<cudaStreamCaptureMode>(saved);
    static_cast<void>(cudaThreadExchangeStreamCaptureMode(&mode));
    CUcontext context = nullptr;
    static_cast<void>(contexts_.pop(&context));
  }

  int ordinal_;
  int top_priority_ = 0;
  bool early_launch_;
  // Profilers attach to NVTX through this variable.
  bool profiler_attached_ = std::getenv("NVTX_INJECTION64_PATH") != nullptr;
  Contexts contexts_;
  CUcontext context_;
  std::unique_ptr<CudaMemory> memory_;
};

void require_gpu(int ordinal) {
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    static_cast<void>(cudaGetLastError());
    int driver_version = 0;
    const bool no_driver =
        cudaDriverGetVersion(&driver_version) != cudaSuccess || driver_version == 0;
    throw Error(ErrorCode::kNoDevice,
                fmt::format("no GPU can be used: {}", no_driver ? "no NVIDIA driver is installed"
                                                                : cudaGetErrorString(status)));
  }
  if (ordinal >= count) {
    throw Error(ErrorCode::kNoDevice, fmt::format("there is no cuda:{}: this machine has {} GPU{}",
                                                  ordinal, count, count == 1 ? "" : "s"));
  }
}

}  // namespace

std::unique_ptr<Device> open_cuda(int ordinal) {
  require_gpu(ordinal);
  try {
    const Contexts contexts;
    const auto restore = [&](CUcontext before) { static_cast<void>(contexts.set(before)); };
    const std::shared_ptr<CUctx_st> callers(contexts.current(), restore);
    check(cudaSetDevice(ordinal), "opening the GPU");
    cudaDeviceProp properties{};
    check(cudaGetDeviceProperties(&properties, ordinal), "opening the GPU");
    return std::make_unique<CudaDevice>(ordinal, properties, contexts);
  } catch (const Error& error) {
    throw Error(ErrorCode::kNoDevice,
                fmt::format("cuda:{} cannot be used: {}", ordinal, error.what()));
  }
}

void name_thread_for_profiler(const std::string& name) noexcept {
  nvtxNameOsThreadA(static_cast<std::uint32_t>(gettid()), name.c_str());
}

}  // namespace launcher::device
