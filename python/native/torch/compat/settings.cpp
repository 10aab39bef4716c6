#include "torch/compat/settings.hpp"

#include <ATen/Context.h>
#include <c10/core/DefaultDtype.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/COWDeleter.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/anomaly_mode.h>

#include <limits>

#include "torch/compat/gpu.hpp"
#include "torch/compat/keys.hpp"

#if TORCH_VERSION_MINOR >= 14
#include <ATen/NodeCreationHooks.h>
#endif

// The headers of these would bring in every operator's declaration.
namespace at::autocast {
TORCH_API bool is_autocast_enabled(at::DeviceType device_type);
TORCH_API void set_autocast_enabled(at::DeviceType device_type, bool enabled);
TORCH_API at::ScalarType get_autocast_dtype(at::DeviceType device_type);
TORCH_API void set_autocast_dtype(at::DeviceType device_type, at::ScalarType dtype);
TORCH_API bool is_autocast_cache_enabled();
TORCH_API void set_autocast_cache_enabled(bool enabled);
TORCH_API void clear_cache();
}  // namespace at::autocast
namespace torch::profiler::impl {
TORCH_API bool profilerEnabled();  // NOLINT(readability-identifier-naming)
}

namespace launcher::pytorch {
namespace {

using c10::DispatchKey;

thread_local bool runs_kernels_only = false;

template <typename... Values>
void append(std::string& key, Values... values) {
  (key.append(reinterpret_cast<const char*>(&values), sizeof(values)), ...);
}

}  // namespace

std::string kernel_settings() {
  using at::Float32Backend;
  using at::Float32Op;
  at::Context& context = at::globalContext();
  std::string key;
  append(key, context.userEnabledCuDNN(), context.userEnabledMkldnn(), context.userEnabledNNPACK(),
         context.benchmarkCuDNN(), context.benchmarkLimitCuDNN(), context.deterministicCuDNN(),
         context.deterministicMkldnn(), context.deterministicAlgorithms(),
         context.deterministicAlgorithmsWarnOnly(), context.deterministicFillUninitializedMemory(),
         context.allowFP16ReductionCuBLAS(), context.allowBF16ReductionCuBLAS(),
         context.allowFP16AccumulationCuBLAS(), context.allowFP16ReductionCPU(),
         context.linalgPreferredBackend(), context.blasPreferredBackend(),
         context._SMCarveout_EXPERIMENTAL().value_or(-1), c10::get_default_dtype_as_scalartype(),
         c10::WarningUtils::get_warnAlways());
  append(key, context.userEnabledFlashSDP(), context.userEnabledFA3SDP(),
         context.userEnabledMemEfficientSDP(), context.userEnabledMathSDP(),
         context.userEnabledCuDNNSDP(), context.allowFP16BF16ReductionMathSDP(),
         context.sDPPriorityOrder());
#if TORCH_VERSION_MINOR >= 13
  append(key, context.cudnnDepthwiseKernel(),
         c10::AutogradState::get_tls_state().get_grad_layout_enforcement_enabled(),
         gpu::is_started() ? gpu::blas_workspace_bytes(gpu::BlasUse::kLarge) : 0);
#endif
#if TORCH_VERSION_MINOR >= 14
  append(key, context.preferCublasltGroupedGemm());
#endif
#if TORCH_VERSION_MINOR >= 15
  append(key, context.userEnabledFA4SDP(), context.allowNativeAot(),
         context.maskUnconditionalNativeAot());
#endif
  for (const Float32Backend backend : {Float32Backend::CUDA, Float32Backend::MKLDNN}) {
    for (const Float32Op op : {Float32Op::MATMUL, Float32Op::CONV, Float32Op::RNN}) {
      append(key, context.float32Precision(backend, op));
    }
  }
  return key;
}

bool allows_tf32_products() {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
         at::Float32Precision::TF32;
}

bool allows_tf32_convolutions() {
  return at::globalContext().userEnabledCuDNN() &&
         at::globalContext().allowTF32CuDNN(at::Float32Op::CONV);
}

bool flushes_denormals() {
  const volatile float least = std::numeric_limits<float>::min();
  return least / 2 == 0;
}

bool is_being_inspected() {
  constexpr c10::DispatchKeySet kInspectors{
      DispatchKey::Tracer,           DispatchKey::Functionalize,
      DispatchKey::PythonDispatcher, DispatchKey::PreDispatch,
      DispatchKey::VmapMode,         DispatchKey::FuncTorchDynamicLayerFrontMode};
#if TORCH_VERSION_MINOR >= 14
  if (!at::impl::NodeCreationHooks::empty()) return true;
#endif
  if (kKernelKey != DispatchKey::Fake && c10::impl::tls_is_dispatch_key_included(DispatchKey::Fake))
    return true;
  return c10::impl::TorchDispatchModeTLS::any_modes_set() ||
         c10::impl::tls_local_dispatch_key_set().included_.has_any(kInspectors) ||
         torch::profiler::impl::profilerEnabled() || torch::autograd::AnomalyMode::is_enabled();
}

bool is_dense(const at::Tensor& tensor) {
  constexpr auto kUsual = c10::DispatchKeySet{DispatchKey::CPU,
                                              DispatchKey::CUDA,
                                              DispatchKey::AutogradCPU,
                                              DispatchKey::AutogradCUDA,
                                              DispatchKey::AutocastCPU,
                                              DispatchKey::AutocastCUDA,
                                              DispatchKey::ADInplaceOrView,
                                              DispatchKey::Conjugate,
                                              DispatchKey::Negative};
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  return (impl.key_set().raw_repr() & ~kUsual.raw_repr()) == 0 && impl.has_storage() &&
         (impl.is_cpu() || gpu::is_built());
}

bool is_plain(const at::Tensor& tensor) {
  return is_dense(tensor) && !is_copied_on_write(tensor.unsafeGetTensorImpl()->unsafe_storage());
}

bool is_copied_on_write(const c10::Storage& storage) {
  return storage.unsafeGetStorageImpl()->_mutable_data_ptr_no_checks().get_deleter() ==
         c10::impl::cow::cow_deleter;
}

Modes Modes::current() {
  using namespace at::autocast;  // NOLINT(google-build-using-namespace)
  return {c10::GradMode::is_enabled(), is_autocast_enabled(at::kCPU),
          is_autocast_enabled(at::kCUDA), get_autocast_dtype(at::kCPU),
          get_autocast_dtype(at::kCUDA)};
}

void Modes::apply() const {
  using namespace at::autocast;  // NOLINT(google-build-using-namespace)
  c10::GradMode::set_enabled(grad);
  set_autocast_enabled(at::kCPU, casts_on_cpu);
  set_autocast_enabled(at::kCUDA, casts_on_gpu);
  set_autocast_dtype(at::kCPU, cpu_dtype);
  set_autocast_dtype(at::kCUDA, gpu_dtype);
}

bool exchange_autocast_cache(bool is_enabled) {
  const bool earlier = at::autocast::is_autocast_cache_enabled();
  at::autocast::set_autocast_cache_enabled(is_enabled);
  return earlier;
}

bool has_autocast_cache() { return at::autocast::is_autocast_cache_enabled(); }

void clear_autocast_cache() { at::autocast::clear_cache(); }

bool is_autocasting(c10::Device device) { return at::autocast::is_autocast_enabled(device.type()); }

KernelState KernelState::current() {
  return {c10::GradMode::is_enabled(), at::NoTF32Guard::should_disable_tf32()};
}

void with_kernels_only(KernelState state, c10::function_ref<void()> work) {
  // In inference mode a tensor has no version counter to allocate.
  const c10::InferenceMode light_tensors;
  const c10::AutoGradMode grad_mode(state.grad);
  const c10::impl::ForceDispatchKeyGuard kernels_only(
      c10::DispatchKeySet(DispatchKey::BackendSelect),
      c10::autograd_dispatch_keyset_with_ADInplaceOrView | c10::autocast_dispatch_keyset);
  std::optional<at::NoTF32Guard> no_tf32;
  if (state.no_tf32) no_tf32.emplace();
  const auto restore = c10::make_scope_exit(
      [earlier = std::exchange(runs_kernels_only, true)] { runs_kernels_only = earlier; });
  work();
}

bool is_running_kernels_only() noexcept { return runs_kernels_only; }

}  // namespace launcher::pytorch
