// All that the PyTorch front end needs of CUDA. Without it in the build, each function throws.
#pragma once

#include <ATen/core/ivalue.h>
#include <c10/core/Device.h>
#include <c10/core/Stream.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "launcher/task.hpp"
#include "torch/compat/copy.hpp"
#include "torch/compat/update.hpp"
#include "torch/compat/version.hpp"

namespace launcher::pytorch::gpu {

/// Whether this build can run CUDA tensors.
bool is_built() noexcept;

/// Whether PyTorch has set CUDA up. It never throws.
bool is_started() noexcept;

/// PyTorch's current stream on this thread. A device of -1 is the current one.
Stream current_stream(c10::DeviceIndex device);
c10::Stream callers_stream(c10::DeviceIndex device);

/// Whether this thread's current stream is being captured. It never throws for want of CUDA.
bool is_caller_capturing();

/// Makes `stream` current on the thread that launches for a caller, and has that thread use the
/// caller's cuBLAS workspaces, which would otherwise be allocated twice.
void adopt(c10::Stream stream);

/// Whether PyTorch keeps workspaces for cuBLAS. From 2.15 on, each product allocates one instead.
bool keeps_workspaces();
/// The workspace that PyTorch keeps for cuBLAS on this thread and stream, which is made if need be.
void* own_workspace(c10::DeviceIndex device);
std::int64_t classic_workspace_bytes();

/// The one that PyTorch's operators use.
c10::Allocator* allocator();

/// What PyTorch has allocated there now.
std::size_t allocated_bytes(c10::DeviceIndex device);

/// Enqueues copies within the device on the current stream, in few launches.
void copy_many(c10::DeviceIndex device, std::span<const Copy> copies);
/// The same in one launch, within the limits, for copies that may depend on each other.
void copy_in_turn(c10::DeviceIndex device, std::span<const Copy> copies);

/// Has the current stream write up to kMostWords words to the device's memory.
void write_words(c10::DeviceIndex device, void* to, std::span<const std::uint64_t> words);

/// This thread's kMostWords of host memory that kernels can write.
std::span<std::uint64_t> pinned_words();

/// Launches a CUfunction on the current stream. Each parameter is in the low bytes of its word.
void launch(c10::DeviceIndex device, void* function, std::array<unsigned, 3> grid, unsigned threads,
            unsigned shared_bytes, std::span<std::uint64_t> parameters);

/// Enqueues an optimizer's step on the current stream. `late`, if set, is where the device finds
/// the numbers instead.
void update(c10::DeviceIndex device, at::ScalarType dtype, const UpdateRule& rule,
            const UpdateNumbers& numbers, const UpdateNumbers* late,
            std::span<const Updated> tensors);

/// Whether PyTorch runs this call of aten::convolution without its bias, and then adds that.
bool adds_bias_apart(std::span<const c10::IValue> arguments);

/// One of PyTorch's streams that is unlikely to hold any work.
Stream spare_stream(c10::DeviceIndex device);

/// Whether work given to `stream` is being recorded and not run.
bool is_capturing(Stream stream);

/// Waits for the stream's work, without disturbing a capture. It ignores a fault.
void drain(c10::Stream stream) noexcept;

/// The workspace that an operator needs. There is no size in between, since cuBLAS chooses slower
/// kernels for any that is neither the usual one nor zero.
enum class BlasUse : std::uint8_t {
  kNone,
  kSmall,  ///< Only cuBLASLt's.
  kLarge,  ///< That, and cuBLAS's own.
};

std::size_t blas_workspace_bytes(BlasUse use);

/// What an operator took from PyTorch's allocator.
struct Observation {
  /// Addresses and sizes, in order, without cuBLAS's workspace.
  std::vector<std::pair<std::uintptr_t, std::size_t>> allocations;
  BlasUse blas = BlasUse::kNone;
};

/// Calls `work`, which runs one operator in the ordinary way. Finding out what it needs of cuBLAS
/// waits for the device, so give `blas` if it is known.
Observation observe(c10::DeviceIndex device, std::optional<BlasUse> blas, bool is_product,
                    c10::function_ref<void()> work);

/// Where an operator's result is to be allocated.
struct Target {
  void* address = nullptr;
  std::size_t size_bytes = 0;
  /// As Product::ordinal.
  int ordinal = 0;
};

/// The part of the default generator's sequence that is set aside for one call.
struct Draws {
  std::uint64_t seed = 0;
  std::uint64_t offset = 0;
};

/// Advances the default generator by `count`, as the operators themselves would have.
Draws reserve_draws(c10::DeviceIndex device, std::uint64_t count);
/// Puts the default generator at `draws`, and gives where it was.
Draws exchange_draws(c10::DeviceIndex device, Draws draws);

/// Whether an operator that draws may be captured. From 2.12 on, PyTorch keeps a generator's state
/// for each capture of its own making.
inline constexpr bool kCanCaptureDraws = kTorchSeries < 12;

struct RandomPosition {
  Draws call;
  /// The operator's offset within the call.
  std::uint64_t offset = 0;
  /// Two int64 values in device memory that equal `call` on each run, for a replay to read.
  std::int64_t* call_on_device = nullptr;
};

/// The surroundings of one operator on one of the launcher's streams.
struct Environment {
  c10::DeviceIndex device = 0;
  Stream stream{nullptr};
  std::span<const Target> targets;
  /// Serves every other allocation.
  std::span<std::byte> scratch;
  /// Of blas_workspace_bytes(), or empty if the operator does not use cuBLAS.
  std::span<std::byte> blas_workspace;
  /// If set, cuBLAS's own workspace, and the one above is only cuBLASLt's.
  void* classic_workspace = nullptr;
  const RandomPosition* random = nullptr;
};

/// Calls `work`, which runs one operator and drops every tensor that it made. Its kernels go to the
/// stream and touch only memory that the environment names, so they may be captured.
void run_in(const Environment& environment, c10::function_ref<void()> work);

}  // namespace launcher::pytorch::gpu
