#include <chrono>
#include <thread>

#include "ops/builtins.hpp"
#include "ops/call.hpp"
#include "ops/cuda/prepare.hpp"

namespace launcher::ops {
namespace {

// A running kernel cannot be cancelled, so a slip of the finger must not hold a stream for days.
constexpr double kMaxDelayUs = 3600e6;

double microseconds_of(const OpCall& call) {
  const std::optional<double> us = field(call, "us", &Value::as_number);
  if (!us) refuse("delay needs \"us\", a time in microseconds");
  if (*us >= 0 && *us <= kMaxDelayUs) return *us;
  refuse("\"us\" must be from 0 to {:.0f} (an hour), not {}", kMaxDelayUs, *us);
}

std::chrono::nanoseconds duration_of(const OpCall& call) {
  return std::chrono::ceil<std::chrono::nanoseconds>(
      std::chrono::duration<double, std::micro>(microseconds_of(call)));
}

OpSignature infer(const OpCall& call) {
  for (std::size_t i = 0; i < call.inputs.size(); ++i) buffer_input("delay", call, i);
  return {{}, {.replayable = true, .cost_us = static_cast<float>(microseconds_of(call))}};
}

PreparedOp on_cpu(const OpCall& call, PrepareContext& /*context*/) {
  return {[duration = duration_of(call)](const TaskContext& context) {
    context.stream.enqueue([duration] { std::this_thread::sleep_for(duration); });
  }};
}

}  // namespace

Operation delay_operation() {
  return {"delay", {"us"}, infer, on_cpu, LAUNCHER_IF_CUDA([](const OpCall& call, PrepareContext&) {
            return cuda::delay(duration_of(call));
          })};
}

}  // namespace launcher::ops
