#include "torch/intercept/bystanders.hpp"

#include <ATen/Parallel.h>
#include <ATen/record_function.h>

#include "torch/intercept/lane.hpp"

namespace launcher::pytorch {
namespace {

at::CallbackHandle hook = 0;
bool (*runs_python)() = nullptr;

std::unique_ptr<at::ObserverContext> before_operator(const at::RecordFunction& /*call*/) {
  // The threads of a parallel loop may be working for the lane.
  if (!at::in_parallel_region() && runs_python()) Lane::get().stand_by();
  return nullptr;
}

}  // namespace

void install_bystander_hook(bool (*is_python_thread)()) {
  runs_python = is_python_thread;
  hook = at::addGlobalCallback(
      at::RecordFunctionCallback(before_operator).scopes({at::RecordScope::FUNCTION}));
  at::disableCallback(hook);
}

bool hold_back_bystanders() {
  const bool had_hooks = at::isRecordFunctionEnabled();
  at::reenableCallback(hook);
  at::enableRecordFunction(false);
  return had_hooks;
}

void release_bystanders() noexcept { at::disableCallback(hook); }

void restore_hooks(bool are_on) noexcept { at::enableRecordFunction(are_on); }

}  // namespace launcher::pytorch
