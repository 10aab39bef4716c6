#include "torch/calls/recording.hpp"

#include "torch/autograd/originals.hpp"
#include "torch/autograd/replayed.hpp"
#include "torch/intercept/session.hpp"
#include "torch/lower/alternatives.hpp"
#include "torch/operators/foreign.hpp"
#include "torch/operators/own.hpp"
#include "torch/run/sweep.hpp"

namespace launcher::pytorch {
namespace {

constexpr std::string_view kReplay = "a replayed call";

void bump(const at::Tensor& tensor) {
  if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
}

}  // namespace

void Recording::load(const ProgramOptions& options) {
  if (program) return;
  if (!tape) throw Refusal("could not be loaded");
  const Pause pause(kReplay);
  const std::unique_ptr<Tape> recorded = std::move(tape);
  if (options.may_fuse(recorded->regions)) {
    offer_alternatives(recorded->forward, recorded->regions, recorded->forward_exchange,
                       options.fuses_after == 0);
  }
  Placement forward =
      place(recorded->regions, std::move(recorded->forward), recorded->forward_exchange);
  forward.trace.random_total = recorded->random_total;
  if (recorded->random_total != 0 && forward.device.is_cpu()) {
    throw Refusal("draws random numbers on the GPU, and uses nothing there");
  }
  const bool has_effects = draws || !written_variables.empty() || !written_inputs.empty() ||
                           (gradients && gradients->signature);
  is_harmless_ =
      !has_effects && checks.empty() && std::ranges::all_of(forward.trace.steps, is_harmless);
  may_outrun_check_ = !has_effects && checks.size() == 1 && checks[0].guards_no_step &&
                      std::ranges::count(forward.trace.steps, StepKind::kDevice, &Step::kind) ==
                          std::ssize(forward.trace.steps);
  for (Check& check : checks) {
    check.program = load_program(place(recorded->regions, std::move(check.steps), check.exchange),
                                 {Mode::kAuto, Fusion::kOff, 1, Sharing::kOfMany, options.pool});
  }
  if (derivative) {
    Exchange& exchange = derivative->exchange;
    exchange.earlier = forward.saved;
    for (const std::size_t slot : recorded->backward_inputs) {
      exchange.inputs.emplace(slot, forward.frame_count + exchange.inputs.size());
    }
    derivative->unwritten = variable_storages;
    for (const c10::Storage& storage : derivative->rewritten)
      derivative->unwritten.erase(storage.unsafeGetStorageImpl());
    derivative->regions = std::move(recorded->regions);
    derivative->device = forward.device;
    derivative->options = options;
    derivative->program();
  }
  program = load_program(std::move(forward), options);
}

bool Recording::admits(const Tensors& arguments) const {
  if ((derivative && derivative->has_been_bypassed) || !variables.hold()) return false;
  if (registrations && *registrations != registration_count()) return false;
  if (derivative && is_awaited(external(arguments, derivative->sources.back()))) return false;
  return find_fixed(arguments) == fixed_arguments && (!gradients || admits_gradients(arguments));
}

bool Recording::passes_checks(const Tensors& arguments) const {
  const Pause pause(kReplay);
  try {
    return std::ranges::all_of(checks, [&](const Check& check) {
      return check.program->start(inputs_for(arguments), false)->read().get() == check.words;
    });
  } catch (const std::exception&) {
    return false;  // Its Python meets the same error.
  }
}

std::optional<Recording::Call> Recording::start_checked(const Tensors& arguments) const {
  const Pause pause(kReplay);
  try {
    PendingWords found = checks[0].program->start(inputs_for(arguments), false)->read();
    Call call = start(arguments, false);
    if (std::move(found).get() == checks[0].words) return call;
  } catch (const std::exception&) {  // The usual way meets it again. No word may arrive late.
    const c10::Device device = checks[0].program->device();
    if (device.is_cuda()) gpu::drain(gpu::callers_stream(device.index()));
  }
  return std::nullopt;
}

std::vector<std::pair<std::size_t, const void*>> Recording::find_fixed(
    const Tensors& inputs) const {
  std::vector<std::pair<std::size_t, const void*>> fixed;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (variable_storages.count(storage_of(inputs[i])) == 0) continue;
    const auto is_it = [&](const at::Tensor& variable) { return variable.is_same(inputs[i]); };
    fixed.emplace_back(
        i, std::ranges::any_of(variables.tensors(), is_it) ? this : inputs[i].const_data_ptr());
  }
  return fixed;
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
  return signature(inputs) == gradients->signature && find_fixed(inputs) == fixed_arguments;
}

Tensors Recording::inputs_for(const Tensors& arguments) const {
  Tensors inputs = arguments;
  if (!gradients || !gradients->signature) return inputs;
  for (std::size_t i = 0; i < gradients->were_present.size(); ++i) {
    if (gradients->were_present[i]) inputs.push_back(grad_of(external(arguments, i)));
  }
  return inputs;
}

Recording::Call Recording::start(const Tensors& arguments, bool in_background,
                                 const std::vector<std::vector<double>>& numbers) const {
  const Pause pause(kReplay);
  Call call{inputs_for(arguments)};
  for (const at::Tensor& variable : written_unseen) Originals::preserve(variable.storage());
  for (const std::size_t input : written_inputs) {
    if (std::ranges::count(bumped_inputs, input) == 0)
      Originals::preserve(call.inputs[input].storage());
  }
  if (derivative) call.origin.emplace(*derivative);
  call.flight = program->start(call.inputs, in_background, [&] {
    for (std::size_t i = 0; i < numbers.size(); ++i) write_numbers(late_numbers.at(i), numbers[i]);
  });
  if (Session* session = Session::current()) session->note_part(operator_count);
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
  std::optional<c10::InferenceMode> as_recorded(is_inference);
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
  as_recorded.reset();
  Tensors returned;
  for (const Output& output : outputs) {
    at::Tensor tensor =
        output.result ? results[*output.result] : external(call.inputs, output.external);
    for (const ViewCall& view : output.views) tensor = view.apply(std::move(tensor));
    returned.push_back(std::move(tensor));
  }
  call = {};
  return returned;
}

}  // namespace launcher::pytorch
