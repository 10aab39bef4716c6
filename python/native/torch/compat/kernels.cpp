#include "torch/compat/kernels.hpp"

#include <atomic>
#include <map>
#include <unordered_map>

#include "torch/compat/settings.hpp"

namespace launcher::pytorch {
namespace {

// PyTorch warns of each kernel that is registered over another.
class Silence final : public c10::WarningHandler {
 public:
  void process(const c10::Warning& /*warning*/) override {}

 private:
  c10::WarningUtils::WarningHandlerGuard guard_{this};
};

// It is filled before any session starts. An operator that passed the key has no entry.
auto& displaced() {
  static auto& all = *new std::unordered_map<const c10::OperatorName*, c10::SafeKernelFunction>;
  return all;
}

class Detour final : public c10::OperatorKernel {
 public:
  Detour(c10::SafeKernelFunction native, c10::SafeKernelFunction python)
      : native_(std::move(native)), python_(std::move(python)) {}

  void operator()(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) {
    const bool is_ours = is_running_kernels_only() ||
                         c10::impl::tls_local_dispatch_key_set().included_.has(kKernelKey);
    if (!is_ours && !is_withdrawn_) {
      try {
        python_.callBoxed(op, keys, stack);
        return;
      } catch (const c10::Error& error) {
        // A user has switched the Python off. This is said before the stack is touched.
        if (!error.msg().starts_with("SafeKernelFunction has been invalidated")) throw;
        is_withdrawn_ = true;
      }
    }
    native_.callBoxed(op, keys, stack);
  }

 private:
  c10::SafeKernelFunction native_;
  c10::SafeKernelFunction python_;
  std::atomic<bool> is_withdrawn_ = false;
};

}  // namespace

torch::Library& lasting_library(const std::string& space, c10::DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, space, key, __FILE__, __LINE__);
}

void take_kernel_key(c10::function_ref<torch::CppFunction()> kernel,
                     std::span<const c10::OperatorHandle> seen,
                     std::span<const c10::OperatorHandle> unseen) {
  const Silence silence;
  std::map<std::string, torch::Library*> libraries;
  const auto add = [&](const c10::OperatorHandle& op, torch::CppFunction function) {
    const std::string space(op.operator_name().getNamespace().value_or(""));
    torch::Library*& library = libraries[space];
    if (library == nullptr) library = &lasting_library(space, kKernelKey);
    library->impl(c10::toString(op.operator_name()).c_str(), std::move(function));
  };
  for (const c10::OperatorHandle& op : unseen) add(op, torch::CppFunction::makeFallthrough());
  if constexpr (kSharesKernelKey) {
    for (const c10::OperatorHandle& op : seen) {
      if (!op.hasKernelForDispatchKey(kKernelKey) || !op.isKernelFallthroughKernel(kKernelKey))
        displaced().emplace(&op.operator_name(), op.getComputedKernelForDispatchKey(kKernelKey));
      add(op, kernel());
    }
  } else {
    lasting_library("_", kKernelKey).fallback(kernel());
  }
}

void run_displaced(const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                   torch::jit::Stack* stack) {
  if (const auto found = displaced().find(&op.operator_name()); found != displaced().end()) {
    found->second.callBoxed(op, keys, stack);
  } else {
    op.redispatchBoxed(after(kKernelKey, keys), stack);
  }
}

void go_around_python(const std::string& name, c10::DispatchKey key,
                      c10::function_ref<void(bool)> set_python) {
  const Silence silence;
  const std::size_t dot = name.find('.');
  const c10::OperatorHandle op = c10::Dispatcher::singleton().findSchemaOrThrow(
      ("aten::" + name.substr(0, dot)).c_str(), dot == std::string::npos ? "" : &name[dot + 1]);
  set_python(false);
  c10::SafeKernelFunction native = op.getComputedKernelForDispatchKey(key);
  set_python(true);
  lasting_library("aten", key)
      .impl(name.c_str(), torch::CppFunction::makeFromBoxedFunctor(std::make_unique<Detour>(
                              std::move(native), op.getComputedKernelForDispatchKey(key))));
}

}  // namespace launcher::pytorch
