// What the dispatcher calls on our keys.
#include <torch/library.h>

#include "torch/intercept/session.hpp"
#include "torch/operators/kernel_watch.hpp"
#include "torch/record/recorder.hpp"

namespace launcher::pytorch {
namespace {

constexpr std::string_view kForeignOperator = "an operator outside ATen";

bool is_bookkeeping(const c10::OperatorName& name) {
  return name.name.starts_with("profiler::") || name.name.starts_with("prim::");
}

void at_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const Traits* traits = traits_of(op);
  const auto kernel = [&] { op.redispatchBoxed(after(kKernelKey, keys), stack); };
  Session* session = Session::current();
  if (KernelWatch* watch = KernelWatch::current()) {
    watch->note(traits, top_of(*stack, op.schema().arguments().size()));
    kernel();
  } else if (session != nullptr && traits != nullptr) {
    session->intercept(*traits, *stack, kernel);
  } else {
    const Pause pause(kForeignOperator);
    kernel();
  }
}

void at_entry(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const Traits* traits = traits_of(op);
  Session* session = Session::current();
  const auto run_alone = [&] { op.redispatchBoxed(keys - kOurKeys, stack); };
  Listener* listener = session != nullptr ? session->listener() : nullptr;
  const Entry entry = traits != nullptr ? traits->entry : Entry::kReadsValues;
  // The recorder notices by itself a result that no operator has written.
  if ((entry != Entry::kReadsValues && listener != nullptr) ||
      (entry == Entry::kRunsCpuKernel && !keys.has_backend(c10::BackendComponent::CPUBit))) {
    op.redispatchBoxed(after(kEntryKey, keys), stack);
    return;
  }
  if (listener != nullptr) {
    listener->refuse(traits == nullptr
                         ? "calls " + op.operator_name().name + ", which is not an ATen operator"
                         : reason_for_reading(*traits));
  }
  if (session != nullptr && traits != nullptr &&
      session->is_beside(top_of(*stack, traits->formals.size()))) {
    const WithKeys none;
    run_alone();
  } else {
    const Pause pause(traits != nullptr ? traits->name : kForeignOperator);
    run_alone();
  }
}

void at_call(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  Session* session = Session::current();
  Listener* listener = session != nullptr ? session->listener() : nullptr;
  const auto rest = [&] { op.redispatchBoxed(after(kCallKey, keys), stack); };
  if (listener == nullptr || is_bookkeeping(op.operator_name())) {
    if (listener == nullptr && session != nullptr && !session->is_paused())
      exchange_keys(kLiveKeys);
    rest();
    return;
  }
  const c10::impl::ExcludeDispatchKeyGuard only_outermost(kCallKey);
  listener->on_call(op, *stack, rest);
}

// The registrations last as long as the process.
torch::Library& library(const std::string& space, c10::DispatchKey key) {
  return *new torch::Library(torch::Library::IMPL, space, key, __FILE__, __LINE__);
}

void fall_through(torch::Library& on, const c10::OperatorName& name) {
  on.impl(c10::toString(name).c_str(), torch::CppFunction::makeFallthrough());
}

}  // namespace

void install_interceptor() {
  using torch::CppFunction;
  library("_", kKernelKey).fallback(CppFunction::makeFromBoxedFunction<&at_kernel>());
  library("_", kEntryKey).fallback(CppFunction::makeFromBoxedFunction<&at_entry>());
  library("_", kCallKey).fallback(CppFunction::makeFromBoxedFunction<&at_call>());

  torch::Library& kernels = library("aten", kKernelKey);
  torch::Library& entries = library("aten", kEntryKey);
  for (const Traits& traits : all_traits()) {
    const c10::OperatorName& name = traits.handle.operator_name();
    if (traits.kind == Kind::kTransparent) fall_through(kernels, name);
    if (traits.entry == Entry::kNothing) fall_through(entries, name);
  }
  // Every optimizer's step is marked by these.
  for (const c10::DispatchKey key : {kKernelKey, kEntryKey}) {
    torch::Library& marks = library("profiler", key);
    for (const c10::OperatorName& name : c10::Dispatcher::singleton().getAllOpNames()) {
      if (name.name.starts_with("profiler::_record_function")) fall_through(marks, name);
    }
  }
}

}  // namespace launcher::pytorch
