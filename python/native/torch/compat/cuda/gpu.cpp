#include "torch/compat/gpu.hpp"

#include <ATen/core/CachingHostAllocator.h>
#include <ATen/cuda/CUDAGeneratorImpl.h>
#include <ATen/cuda/Exceptions.h>
#include <ATen/native/ConvUtils.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda.h>

#include <algorithm>
#include <mutex>
#include <optional>

#include "launcher/error.hpp"
#include "torch/compat/cuda/allocator_hook.hpp"
#include "torch/compat/cuda/blas_workspace.hpp"
#include "torch/compat/cuda/copy_many.hpp"
#include "torch/compat/cuda/update_many.hpp"

namespace launcher::pytorch::gpu {
namespace {

constexpr std::size_t kAlignmentBytes = 256;

bool is_capturing_here() { return is_capturing(c10::cuda::getCurrentCUDAStream().stream()); }

// Serves an operator's allocations from the memory that was planned for it.
class Steering final : public AllocatorHook {
 public:
  Steering(std::span<const Target> targets, std::span<std::byte> scratch, LentWorkspace* workspace)
      : targets_(targets), scratch_(scratch), workspace_(workspace) {}

  void* take(std::size_t size_bytes) override {
    if (void* lent = workspace_ != nullptr ? workspace_->take(size_bytes) : nullptr) {
      return live_.emplace_back(lent);
    }
    const auto ordinal = std::ranges::count(sizes_, size_bytes);
    sizes_.push_back(size_bytes);
    for (const Target& target : targets_) {
      if (target.size_bytes == size_bytes && target.ordinal == ordinal) {
        return live_.emplace_back(target.address);
      }
    }
    const std::size_t padded = (size_bytes + kAlignmentBytes - 1) & ~(kAlignmentBytes - 1);
    if (padded <= scratch_.size()) {
      void* address = scratch_.data();
      scratch_ = scratch_.subspan(padded);
      return live_.emplace_back(address);
    }
    // PyTorch would hand its own memory to others while a replay still used it.
    if (is_capturing_here()) {
      throw Error(ErrorCode::kTaskFailed, "it needs more memory than when it was recorded");
    }
    return nullptr;
  }

  bool give_back(void* address) noexcept override {
    auto* const found = std::ranges::find(live_, address);
    if (found == live_.end()) return false;
    live_.erase(found);
    if (workspace_ != nullptr) workspace_->give_back(address);
    return true;
  }

  [[nodiscard]] bool is_all_back() const noexcept { return live_.empty(); }

 private:
  std::span<const Target> targets_;
  std::span<std::byte> scratch_;
  LentWorkspace* workspace_;
  c10::SmallVector<std::size_t, 8> sizes_;
  c10::SmallVector<void*, 8> live_;
};

class Log final : public AllocatorHook {
 public:
  Log(const WorkspaceTrial* trial, Observation& seen) : trial_(trial), seen_(seen) {}

  void note(void* address, std::size_t size_bytes) override {
    seen_.allocations.emplace_back(reinterpret_cast<std::uintptr_t>(address), size_bytes);
    if (trial_ != nullptr) trial_->note(address, size_bytes);
  }

 private:
  const WorkspaceTrial* trial_;
  Observation& seen_;
};

// Held while the default generator is read, or has a state of ours.
std::mutex& generator_mutex() {
  static std::mutex mutex;
  return mutex;
}

at::CUDAGeneratorImpl& default_generator(c10::DeviceIndex device) {
  return *at::cuda::detail::getDefaultCUDAGenerator(device).get<at::CUDAGeneratorImpl>();
}

// Puts the default generator where it would be in an eager run, whichever operator comes first.
class PositionedGenerator {
 public:
  PositionedGenerator(c10::DeviceIndex device, const RandomPosition& position)
      : lock_(generator_mutex()),
        generator_(default_generator(device)),
        saved_(generator_.graphsafe_get_state()) {
    auto state = c10::make_intrusive<at::CUDAGeneratorState>(position.call.seed);
    if (is_capturing_here()) {
#if TORCH_VERSION_MINOR < 12
      const auto scalar = [&](std::int64_t* address) {
        const c10::Device where(c10::kCUDA, device);
        return at::for_blob(address, {1})
            .options(at::TensorOptions(where).dtype(at::kLong))
            .target_device(where)
            .make_tensor();
      };
      state->capturing_ = true;
      state->seed_extragraph_ = scalar(position.call_on_device);
      state->offset_extragraph_ = scalar(position.call_on_device + 1);
      state->offset_intragraph_ = position.offset;
#else
      throw Error(ErrorCode::kTaskFailed, "it draws random numbers, which cannot be captured");
#endif
    } else {
      state->philox_offset_per_thread_ = position.call.offset + position.offset;
    }
    generator_.graphsafe_set_state(
        c10::make_intrusive<at::CUDAGeneratorImpl>(device, std::move(state)));
  }
  PositionedGenerator(const PositionedGenerator&) = delete;
  PositionedGenerator& operator=(const PositionedGenerator&) = delete;
  ~PositionedGenerator() { generator_.graphsafe_set_state(saved_); }

 private:
  std::scoped_lock<std::mutex> lock_;
  at::CUDAGeneratorImpl& generator_;
  c10::intrusive_ptr<c10::GeneratorImpl> saved_;
};

}  // namespace

bool is_built() noexcept { return true; }

Stream current_stream(c10::DeviceIndex device) {
  return c10::cuda::getCurrentCUDAStream(device).stream();
}

bool is_started() noexcept { return c10::cuda::CUDACachingAllocator::get()->initialized(); }

c10::Stream callers_stream(c10::DeviceIndex device) {
  return c10::cuda::getCurrentCUDAStream(device).unwrap();
}

bool is_caller_capturing() {
  if (!is_started()) return false;
  // The default stream cannot be captured, and asking about it would create a context.
  const c10::cuda::CUDAStream stream = c10::cuda::getCurrentCUDAStream();
  return stream.id() != 0 && is_capturing(stream.stream());
}

void adopt(c10::Stream stream) {
  thread_local c10::DeviceIndex current = -1;
  if (std::exchange(current, stream.device_index()) != stream.device_index()) {
    C10_CUDA_CHECK(cudaSetDevice(current));
  }
  c10::cuda::setCurrentCUDAStream(c10::cuda::CUDAStream(stream));
  borrow_workspaces(current);
}

c10::Allocator* allocator() { return c10::cuda::CUDACachingAllocator::get(); }

std::size_t allocated_bytes(c10::DeviceIndex device) {
  const auto stats = c10::cuda::CUDACachingAllocator::getDeviceStats(device);
  return static_cast<std::size_t>(stats.allocated_bytes.front().current);
}

void copy_many(c10::DeviceIndex device, std::span<const Copy> copies) {
  const c10::cuda::CUDAGuard on_device(device);
  C10_CUDA_CHECK(enqueue_copies(copies, c10::cuda::getCurrentCUDAStream().stream()));
}

void copy_in_turn(c10::DeviceIndex device, std::span<const Copy> copies) {
  const c10::cuda::CUDAGuard on_device(device);
  C10_CUDA_CHECK(enqueue_in_turn(copies, c10::cuda::getCurrentCUDAStream().stream()));
}

void write_words(c10::DeviceIndex device, void* to, std::span<const std::uint64_t> words) {
  const c10::cuda::CUDAGuard on_device(device);
  C10_CUDA_CHECK(enqueue_words(to, words, c10::cuda::getCurrentCUDAStream().stream()));
}

std::span<std::uint64_t> pinned_words() {
  thread_local const at::DataPtr memory =
      at::getHostAllocator(at::kCUDA)->allocate(kMostWords * sizeof(std::uint64_t));
  return {static_cast<std::uint64_t*>(memory.get()), kMostWords};
}

void launch(c10::DeviceIndex device, void* function, std::array<unsigned, 3> grid, unsigned threads,
            unsigned shared_bytes, std::span<std::uint64_t> parameters) {
  const c10::cuda::CUDAGuard on_device(device);
  c10::SmallVector<void*, 16> addresses;
  for (std::uint64_t& parameter : parameters) addresses.push_back(&parameter);
  // The driver is looked up, not linked, so that the package loads where there is none.
  static auto* const kLaunch = [] {
    void* found = nullptr;
    C10_CUDA_CHECK(cudaGetDriverEntryPointByVersion("cuLaunchKernel", &found, 12000,
                                                    cudaEnableDefault, nullptr));
    return reinterpret_cast<decltype(&cuLaunchKernel)>(found);
  }();
  // It binds the context to this thread. The driver's codes have the runtime's numbers.
  C10_CUDA_CHECK(cudaSetDevice(device));
  C10_CUDA_CHECK(static_cast<cudaError_t>(kLaunch(
      static_cast<CUfunction>(function), grid[0], grid[1], grid[2], threads, 1, 1, shared_bytes,
      c10::cuda::getCurrentCUDAStream().stream(), addresses.data(), nullptr)));
}

void update(c10::DeviceIndex device, at::ScalarType dtype, const UpdateRule& rule,
            const UpdateNumbers& numbers, const UpdateNumbers* late,
            std::span<const Updated> tensors) {
  const c10::cuda::CUDAGuard on_device(device);
  const Precision half = dtype == at::kHalf ? Precision::kFloat16 : Precision::kBFloat16;
  C10_CUDA_CHECK(enqueue_update(dtype == at::kFloat ? Precision::kFloat32 : half, rule, numbers,
                                late, tensors, c10::cuda::getCurrentCUDAStream().stream()));
}

bool adds_bias_apart(std::span<const c10::IValue> arguments) {
  using at::native::ConvBackend;
  if (!arguments[2].isTensor() || !arguments[2].toTensor().defined()) return false;
  const auto list = [&](std::size_t i) { return arguments[i].toSymIntVector(); };
  const ConvBackend backend = at::native::select_conv_backend(
      arguments[0].toTensor(), arguments[1].toTensor(), arguments[2].toTensor(), list(3), list(4),
      list(5), arguments[6].toBool(), list(7), arguments[8].toSymInt(), std::nullopt);
  return backend == ConvBackend::Cudnn || backend == ConvBackend::CudnnTranspose;
}

Stream spare_stream(c10::DeviceIndex device) {
  return c10::cuda::getStreamFromPool(/*isHighPriority=*/true, device).stream();
}

bool is_capturing(Stream stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  C10_CUDA_CHECK(cudaStreamIsCapturing(stream, &status));
  return status != cudaStreamCaptureStatusNone;
}

void drain(c10::Stream stream) noexcept {
  try {
    const c10::cuda::CUDAStream known(stream);
    const c10::cuda::CUDAGuard on_device(known.device_index());
    const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
    if (!is_capturing(known.stream())) C10_CUDA_CHECK(cudaStreamSynchronize(known.stream()));
  } catch (...) {  // NOLINT(bugprone-empty-catch): PyTorch's next call reports it.
  }
}

Observation observe(c10::DeviceIndex device, std::optional<BlasUse> blas, bool is_product,
                    c10::function_ref<void()> work) {
  Observation seen{.blas = blas.value_or(BlasUse::kNone)};
  std::optional<WorkspaceTrial> trial;
  if (keeps_workspaces() && !blas) trial.emplace(device, is_product);
  if (keeps_workspaces() && seen.blas != BlasUse::kNone) make_workspaces(device);
  const Log log(trial ? &*trial : nullptr, seen);
  work();
  if (trial) trial->conclude(seen);
  if (is_product && !keeps_workspaces()) find_passing_workspace(seen);
  return seen;
}

Draws exchange_draws(c10::DeviceIndex device, Draws draws) {
  at::CUDAGeneratorImpl& generator = default_generator(device);
  const std::scoped_lock lock(generator_mutex(), generator.mutex_);
  const Draws earlier{generator.current_seed(), generator.philox_offset_per_thread()};
  generator.set_current_seed(draws.seed);
  generator.set_philox_offset_per_thread(draws.offset);
  return earlier;
}

Draws reserve_draws(c10::DeviceIndex device, std::uint64_t count) {
  at::CUDAGeneratorImpl& generator = default_generator(device);
  const std::scoped_lock lock(generator_mutex(), generator.mutex_);
  const Draws draws{generator.current_seed(), generator.philox_offset_per_thread()};
  generator.set_philox_offset_per_thread(draws.offset + count);
  return draws;
}

void run_in(const Environment& environment, c10::function_ref<void()> work) {
  const c10::cuda::CUDAStreamGuard on_stream(
      c10::cuda::getStreamFromExternal(environment.stream, environment.device));
  // A library may have to make its handle for this thread in the middle of a capture.
  const c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
  std::optional<LentWorkspace> workspace;
  if (!environment.blas_workspace.empty()) {
    workspace.emplace(environment.device, environment.blas_workspace,
                      environment.classic_workspace);
  }
  std::optional<PositionedGenerator> generator;
  if (environment.random != nullptr) generator.emplace(environment.device, *environment.random);

  Steering steering(environment.targets, environment.scratch, workspace ? &*workspace : nullptr);
  work();
  if (!steering.is_all_back()) {
    throw Error(ErrorCode::kTaskFailed, "it keeps GPU memory from one call to the next");
  }
}

}  // namespace launcher::pytorch::gpu
