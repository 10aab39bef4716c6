#include "torch/calls/recording.hpp"

#include <ATen/Context.h>

#include "torch/autograd/replayed.hpp"
#include "torch/intercept/session.hpp"
#include "torch/run/sweep.hpp"

namespace launcher::pytorch {
namespace {

constexpr std::string_view kReplay = "a replayed call";

// cuDNN searches once on each thread, with much memory, so only the caller's should launch.
bool searches(const Trace& trace) {
  return at::globalContext().benchmarkCuDNN() && std::ranges::any_of(trace.steps, [](const Step& step) {
           return step.op->name.find("convolution") != std::string::npos;
         });
}

std::unique_ptr<TensorProgram> make_program(Placement& placed, ProgramOptions options) {
  if (placed.device.is_cuda() && searches(placed.trace)) {
    if (options.mode == Mode::kThreads) options.mode = Mode::kSerial;
    if (options.mode == Mode::kAuto) {
      options.mode = Mode::kReplay;
      options.fuses_after = options.fusion == Fusion::kAuto ? 2 : 0;
    }
  }
  try {
    return std::make_unique<TensorProgram>(placed.device, std::move(placed.trace), options);
  } catch (const Error& error) {
    throw Refusal(std::string("runs operators that the launcher cannot load (") + error.what() + ")");
  }
}

void bump(const at::Tensor& tensor) {
  if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
}

}  // namespace

void Recording::load(ProgramOptions options) {
  const Pause pause(kReplay);
  const std::unique_ptr<Tape> recorded = std::move(tape);
  Placement forward = place(recorded->regions, std::move(recorded->forward), recorded->forward_exchange);
  forward.trace.random_total = forward.device.is_cuda() ? recorded->random_total : 0;
  is_harmless_ = written_variables.empty() && written_inputs.empty() &&
                 !(gradients && gradients->signature) && std::ranges::all_of(forward.trace.steps, is_harmless);
  if (derivative) {
    Exchange& exchange = recorded->backward_exchange;
    exchange.earlier = forward.saved;
    for (const std::size_t slot : recorded->backward_inputs) {
      exchange.inputs.emplace(slot, forward.frame_count + exchange.inputs.size());
    }
    Placement backward = place(recorded->regions, std::move(recorded->backward), exchange);
    if (backward.device != forward.device) throw Refusal("has its backward pass on another device");
    derivative->program = make_program(backward, options);
  }
  program = make_program(forward, options);
}

bool Recording::admits(const Tensors& arguments) const {
  if ((derivative && derivative->has_been_bypassed) || !variables.hold()) return false;
  const auto is_variable = [&](const at::Tensor& given) {
    return variable_storages.count(storage_of(given)) != 0;
  };
  return std::ranges::none_of(arguments, is_variable) && (!gradients || admits_gradients(arguments));
}

bool Recording::admits_gradients(const Tensors& arguments) const {
  for (std::size_t i = 0; i < gradients->were_present.size(); ++i) {
    if (i >= argument_count) fetch_ahead(variables.tensors(), i - argument_count);
    const at::Tensor& owner = external(arguments, i);
    if (grad_of(owner).defined() != gradients->were_present[i]) return false;
    if (gradients->would_call_hooks && has_hooks(owner)) return false;
  }
  if (!gradients->signature) return true;
  const Tensors inputs = inputs_for(arguments);
  return signature(inputs) == gradients->signature &&
         std::ranges::none_of(inputs, [&](const at::Tensor& input) {
           return variable_storages.count(storage_of(input)) != 0;
         });
}

Tensors Recording::inputs_for(const Tensors& arguments) const {
  Tensors inputs = arguments;
  if (!gradients || !gradients->signature) return inputs;
  for (std::size_t i = 0; i < gradients->were_present.size(); ++i) {
    if (gradients->were_present[i]) inputs.push_back(grad_of(external(arguments, i)));
  }
  return inputs;
}

Recording::Call Recording::start(const Tensors& arguments, bool in_background) const {
  const Pause pause(kReplay);
  Call call{inputs_for(arguments)};
  if (derivative) call.origin.emplace(*derivative);
  call.flight = program->start(call.inputs, in_background);
  return call;
}

Tensors Recording::finish_with_gradients(Call& call) const {
  call.flight->await();  // If the call failed, the gradients stay as they were.
  const std::vector<int>& choices = gradients->choices;
  Tensors spares(program->trace().results.size());
  for (std::size_t i = 0; i < choices.size(); ++i) {
    if (i >= argument_count) fetch_ahead(variables.tensors(), i - argument_count);
    if (choices[i] == Gradients::kSame || !gradients->were_present[i]) continue;
    at::Tensor old = std::move(external(call.inputs, i).mutable_grad());
    if (choices[i] != Gradients::kNone) spares[choices[i]] = std::move(old);
  }
  Tensors results = call.flight->finish(spares);
  for (std::size_t i = 0; i < choices.size(); ++i) {
    if (choices[i] >= 0) external(call.inputs, i).mutable_grad() = results[choices[i]];
  }
  return results;
}

Tensors Recording::finish(Call& call, bool is_fork) const {
  const Pause pause(kReplay);
  // A fork may be finished in another mode than it was started in.
  const c10::InferenceMode as_recorded(is_inference);
  Tensors results = gradients ? finish_with_gradients(call) : call.flight->finish();
  std::ranges::for_each(bumped_variables, bump);
  for (const std::size_t input : bumped_inputs) bump(call.inputs[input]);
  for (const auto& [result, name] : spent) attach_spent_history(results[result], name);
  if (derivative) {
    Tensors differentiable;
    for (const std::size_t end : ends) differentiable.push_back(results[end]);
    call.origin->draws = call.flight->draws();
    call.inputs.resize(argument_count);
    attach_history(derivative, std::move(*call.origin), call.inputs, call.flight->frames(),
                   differentiable, is_fork);
  }
  Tensors returned;
  for (const Output& output : outputs) {
    const at::Tensor& base = output.result ? results[*output.result] : external(call.inputs, output.external);
    const std::optional<Layout>& view = output.view;
    returned.push_back(view ? base.detach().as_strided(view->sizes, view->strides,
                                                       base.storage_offset() + view->offset)
                            : base);
  }
  call = {};
  return returned;
}

}  // namespace launcher::pytorch
