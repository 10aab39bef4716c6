// What the dispatcher calls on our keys.
#include "torch/compat/kernels.hpp"
#include "torch/intercept/session.hpp"
#include "torch/operators/foreign.hpp"
#include "torch/operators/kernel_watch.hpp"
#include "torch/operators/own.hpp"
#include "torch/record/recorder.hpp"

namespace launcher::pytorch {
namespace {

constexpr std::string_view kForeignOperator = "an operator outside ATen";

bool is_bookkeeping(const c10::OperatorName& name) {
  return name.name.starts_with("profiler::") || name.name.starts_with("prim::");
}

bool are_comparable(const at::Tensor& a, const at::Tensor& b) {
  return is_plain(a) && is_plain(b) && a.sizes() == b.sizes() && a.dtype() == b.dtype() &&
         a.device() == b.device();
}

void at_kernel(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const Traits* traits = traits_of(op);
  const auto kernel = [&] { op.redispatchBoxed(after(kKernelKey, keys), stack); };
  Session* session = Session::current();
  if (brings_kernel_key(op, *stack)) {
    const Pause pause("one of PyTorch's tensors of zeros");
    run_displaced(op, keys, stack);
    return;
  }
  if (is_kernel_key_excluded()) {
    kernel();
    return;
  }
  if (KernelWatch* watch = KernelWatch::current()) {
    watch->note(traits, top_of(*stack, op.schema().arguments().size()));
    kernel();
  } else if (session != nullptr && traits != nullptr) {
    session->intercept(*traits, *stack, kernel);
  } else if (session != nullptr && session->listener() != nullptr &&
             kind_of_foreign(op).is_python) {
    kernel();
  } else {
    const Pause pause(kForeignOperator);
    kernel();
  }
}

// For a read of a value, or an operator outside ATen. False if it is still to be run.
bool record_whole(Session& session, const c10::OperatorHandle& op, c10::DispatchKeySet keys,
                  Stack& stack) {
  Listener& listener = *session.listener();
  const auto run_alone = [&] { op.redispatchBoxed(without_ours(keys, op, stack), &stack); };
  if (const Traits* traits = traits_of(op)) {
    const Values arguments = top_of(stack, traits->formals.size());
    if (traits->name == "item") {
      listener.on_read(arguments[0].toTensor());
    } else if (traits->name == "equal" &&
               are_comparable(arguments[0].toTensor(), arguments[1].toTensor())) {
      listener.on_read(arguments[0].toTensor().eq(arguments[1].toTensor()).all());
    } else {
      listener.refuse(reason_for_reading(*traits));
    }
    if (listener.is_refused()) return false;
    session.set_aside(run_alone);
    return true;
  }
  const Foreign& foreign = kind_of_foreign(op);
  if (const std::string reason =
          foreign.reason_against(top_of(stack, foreign.traits.formals.size()));
      !reason.empty()) {
    listener.refuse("calls " + op.operator_name().name + ", " + reason);
    return false;
  }
  if (foreign.is_python) {  // Its Python is followed, and the operators that it calls are recorded.
    op.redispatchBoxed(for_unknown(after(kEntryKey, keys), op, stack), &stack);
  } else {
    listener.on_kernel(foreign.traits, stack, run_alone);
  }
  return true;
}

void at_entry(const c10::OperatorHandle& op, c10::DispatchKeySet keys, Stack* stack) {
  const Traits* traits = traits_of(op);
  Session* session = Session::current();
  const auto run_alone = [&] { op.redispatchBoxed(without_ours(keys, op, *stack), stack); };
  Listener* listener = session != nullptr ? session->listener() : nullptr;
  const Entry entry = traits != nullptr ? traits->entry : Entry::kReadsValues;
  // The recorder notices by itself a result that no operator has written.
  if ((entry != Entry::kReadsValues && listener != nullptr) ||
      (entry == Entry::kRunsCpuKernel && !keys.has_backend(c10::BackendComponent::CPUBit))) {
    op.redispatchBoxed(after(kEntryKey, keys), stack);
    return;
  }
  if (listener != nullptr && record_whole(*session, op, keys, *stack)) return;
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

void fall_through(torch::Library& on, const c10::OperatorName& name) {
  on.impl(c10::toString(name).c_str(), torch::CppFunction::makeFallthrough());
}

}  // namespace

void install_interceptor() {
  using torch::CppFunction;
  lasting_library("_", kEntryKey).fallback(CppFunction::makeFromBoxedFunction<&at_entry>());
  lasting_library("_", kCallKey).fallback(CppFunction::makeFromBoxedFunction<&at_call>());

  define_own_operators();
  std::vector<c10::OperatorHandle> seen;
  std::vector<c10::OperatorHandle> unseen;
  torch::Library& entries = lasting_library("aten", kEntryKey);
  torch::Library& own_entries = lasting_library("launcher", kEntryKey);
  for (const Traits& traits : all_traits()) {
    const c10::OperatorName& name = traits.handle.operator_name();
    (traits.kind == Kind::kTransparent ? unseen : seen).push_back(traits.handle);
    if (traits.entry == Entry::kNothing)
      fall_through(name.name.starts_with("aten::") ? entries : own_entries, name);
  }
  // Every optimizer's step is marked by these.
  torch::Library& marks = lasting_library("profiler", kEntryKey);
  c10::Dispatcher& dispatcher = c10::Dispatcher::singleton();
  for (const c10::OperatorName& name : dispatcher.getAllOpNames()) {
    if (!name.name.starts_with("profiler::_record_function")) continue;
    fall_through(marks, name);
    if (const auto op = dispatcher.findOp(name)) unseen.push_back(*op);
  }
  take_kernel_key([] { return CppFunction::makeFromBoxedFunction<&at_kernel>(); }, seen, unseen);
}

}  // namespace launcher::pytorch
