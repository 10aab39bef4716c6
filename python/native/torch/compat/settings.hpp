// What PyTorch consults, beyond an operator's arguments, to decide what the operator does.
#pragma once

#include <ATen/core/Tensor.h>

#include <array>
#include <string>

namespace launcher::pytorch {

/// The process's settings that operators read, such as whether TF32 is allowed, as bytes.
std::string kernel_settings();

/// Whether products in float32 may round their factors to TF32 on a GPU.
bool allows_tf32_products();
bool allows_tf32_convolutions();

/// Whether this thread's arithmetic flushes denormal numbers to zero. No other thread's would.
bool flushes_denormals();

/// Whether a tool needs to see each operator as it runs: the profiler, anomaly detection, a tracer,
/// functorch or a dispatch mode.
bool is_being_inspected();

/// Whether a tensor has strides and a storage, on the CPU or a GPU that this build can use.
bool is_dense(const at::Tensor& tensor);
/// Whether it also has its bytes to itself, and shares them with no lazy clone.
bool is_plain(const at::Tensor& tensor);
bool is_copied_on_write(const c10::Storage& storage);

/// A thread's modes that act above the kernels.
struct Modes {
  static Modes current();
  void apply() const;
  bool operator==(const Modes&) const = default;

  bool grad = false;
  bool casts_on_cpu = false;
  bool casts_on_gpu = false;
  at::ScalarType cpu_dtype = at::kFloat;
  at::ScalarType gpu_dtype = at::kFloat;
};

/// Says whether autocast may keep the casts of weights, and gives the earlier answer.
bool exchange_autocast_cache(bool is_enabled);
bool has_autocast_cache();
void clear_autocast_cache();
bool is_autocasting(c10::Device device);

/// A thread's state that kernels read.
struct KernelState {
  static KernelState current();
  bool operator==(const KernelState&) const = default;

  /// A few kernels leave out what only a backward pass needs.
  bool grad = false;
  /// Some of autograd's formulas rule TF32 out around their products.
  bool no_tf32 = false;
};

/// Runs `work` so that operators go straight to their kernels, under `state`.
void with_kernels_only(KernelState state, c10::function_ref<void()> work);
bool is_running_kernels_only() noexcept;

}  // namespace launcher::pytorch
