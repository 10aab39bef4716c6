#include "torch/calls/take.hpp"

#include <ATen/ops/ones_like.h>
#include <c10/util/ScopeExit.h>

#include "torch/operators/kernel_watch.hpp"

namespace launcher::pytorch {
namespace {

using autograd::Edge;
using autograd::Node;

// What the forward pass writes is kept on each call, in case it must be run again.
constexpr std::size_t kMaxRewrittenBytes = std::size_t{16} << 20U;

bool is_leaf_node(const Node& node) { return node.num_outputs() == 0; }

// The pass that is recorded is an extra one, so it must leave no trace.
void vet_backward(const Step& step, const Regions& regions, std::size_t first_slot) {
  if (step.draws_on_host || step.random_offset)
    throw Refusal("draws random numbers in its backward pass");
  for (const std::size_t slot : step.writes) {
    if (regions[slot].is_external() ||
        (slot < first_slot && step.op->name.find("rnn") == std::string::npos)) {
      throw Refusal("changes a saved tensor in its backward pass");
    }
  }
}

}  // namespace

Take::Take(const Tensors& arguments) : signature_(signature(arguments)), inputs_(arguments) {
  recording_->argument_count = arguments.size();
  recording_->tape = std::make_unique<Recording::Tape>();
  if (autograd::get_current_graph_task_id() >= 0) refuse("is called by a backward pass");
  recorder_.regions.add_inputs(arguments);
  for (const at::Tensor& argument : arguments) {
    arguments_.add(argument);
    add_external(argument);
  }
}

void Take::add_external(const at::Tensor& tensor) {
  const at::Tensor& grad = grad_of(tensor);
  numbers_.emplace(tensor.unsafeGetTensorImpl(), externals_.size());
  log_.expect(tensor, externals_.size());
  externals_.push_back({tensor, version_of(tensor), grad, grad.defined() ? version_of(grad) : 0});
  if (!grad.defined()) return;
  has_odd_gradients_ |= !is_plain(grad) || !recorder_.regions.expect(grad, inputs_.size());
  inputs_.push_back(grad);
}

void Take::add_variable(const at::Tensor& tensor) {
  if (!is_plain(tensor) || tensor._fw_grad(0).defined()) {
    refuse("reaches a tensor that is not dense and ordinary");
    return;
  }
  const auto slot = recorder_.regions.known(storage_of(tensor));
  if (slot &&
      recorder_.regions[*slot].input.value_or(inputs_.size()) < recording_->argument_count) {
    recorder_.capture_input(*slot, tensor);
  }
  if (numbers_.count(tensor.unsafeGetTensorImpl()) != 0 || !recorder_.regions.expect(tensor)) {
    refuse("keeps in a variable an argument, a gradient or a tensor that it made");
    return;
  }
  recording_->variables.add(tensor);
  recording_->variable_storages.insert(storage_of(tensor));
  add_external(tensor);
}

void Take::refuse(std::string reason) { recorder_.refuse(std::move(reason)); }

void Take::on_call(const c10::OperatorHandle& op, Stack& stack, c10::function_ref<void()> run) {
  const Traits* traits = traits_of(op);
  const WarningWatch warnings;
  recorder_.origin = find_origin();
  ++call_count_;
  try {
    if (traits == nullptr || runs_backward_) {
      run();
    } else {
      log_.note(*traits, stack, recorder_.origin, run);
    }
  } catch (...) {
    refuse("meets an error in " + op.operator_name().name);
    throw;
  }
  if (warnings.has_warned) refuse("gets a warning from " + op.operator_name().name);
}

void Take::on_kernel(const Traits& traits, Stack& stack, c10::function_ref<void()> run) {
  recorder_.run(traits, stack, run);
}

autograd::edge_list Take::external_edges() const {
  autograd::edge_list edges;
  for (const External& external : externals_) {
    const at::Tensor& tensor = external.tensor;
    edges.push_back(tensor.is_leaf() ? Edge(autograd::impl::try_get_grad_accumulator(tensor), 0)
                                     : autograd::impl::gradient_edge(tensor));
  }
  return edges;
}

void Take::note_pass(const Pass& pass) {
  runs_backward_ = uses_gradients_ = true;
  if (pass.creates_graph && pass.inputs.empty()) refuse("calls backward(create_graph=True)");
  ska::flat_hash_set<const Node*> earlier;
  for (const External& external : externals_) earlier.insert(external.tensor.grad_fn().get());
  for (Node* node : nodes_behind(pass.roots)) {
    if (has_hooks(*node)) refuse("runs a backward pass that calls hooks");
    if (earlier.count(node) != 0) {
      refuse("runs a backward pass into the history of an argument or variable");
    }
  }
}

const Region* Take::region_of(const at::Tensor& tensor) const {
  const auto slot = is_plain(tensor) ? recorder_.regions.known(storage_of(tensor)) : std::nullopt;
  return slot ? &recorder_.regions[*slot] : nullptr;
}

bool Take::is_written(const at::Tensor& tensor) const {
  const Region* region = region_of(tensor);
  return region != nullptr && region->is_written;
}

void Take::require_repeatable() const {
  if (recorder_.refusal) throw Refusal(*recorder_.refusal);
  if (!arguments_.hold() || !recording_->variables.hold()) {
    throw Refusal("changes the memory, shape or requires_grad of an argument or variable");
  }
  if (signature(arguments_.tensors()) != signature_) {
    throw Refusal("leaves a mode or a setting changed");
  }
  for (const External& external : externals_) {
    if (!external.tensor.is_leaf() && is_written(external.tensor)) {
      throw Refusal("writes in place to an argument or variable that has a history");
    }
  }
  const auto& regions = recorder_.regions.all;
  const bool writes = std::ranges::any_of(
      regions, [](const Region& region) { return region.is_external() && region.is_written; });
  if (writes && std::ranges::any_of(regions, &Region::is_exposed)) {
    throw Refusal("writes an argument or variable, and uses memory that other code can reach");
  }
  // Such a replay could not be taken back, to raise the error where eager does.
  if (std::ranges::any_of(recorder_.steps, &Step::may_fail) &&
      (writes || std::ranges::any_of(recorder_.steps, &Step::draws_on_host))) {
    throw Refusal("writes or draws beside a CPU operator that checks values");
  }
}

std::size_t Take::add_result(const at::Tensor& tensor) {
  const View view = recorder_.regions.view(tensor);
  recorder_.require_contents(view.slot);
  recording_->tape->forward_exchange.results.push_back(view);
  results_.push_back(tensor);
  return results_.size() - 1;
}

Recording::Output Take::describe_output(const at::Tensor& tensor) {
  if (const auto found = numbers_.find(tensor.unsafeGetTensorImpl()); found != numbers_.end()) {
    return {.external = found->second};
  }
  if (!recorder_.regions[recorder_.regions.view(tensor).slot].is_external()) {
    if (grad_of(tensor).defined()) throw Refusal("returns a new tensor that has a .grad");
    const auto earlier =
        std::ranges::find_if(results_, [&](const auto& it) { return it.is_same(tensor); });
    return {earlier != results_.end() ? earlier - results_.begin() : add_result(tensor)};
  }
  const auto base = std::ranges::find(externals_, storage_of(tensor),
                                      [](const External& it) { return storage_of(it.tensor); });
  if (base == externals_.end() || base->tensor.scalar_type() != tensor.scalar_type() ||
      tensor.requires_grad()) {
    throw Refusal("returns a gradient, or a differentiable view of an argument or variable");
  }
  // One that detach() or .data gives is no view to autograd, though it shares the memory.
  const auto root_of = [](const at::Tensor& it) {
    return (it.is_view() ? it._base() : it).unsafeGetTensorImpl();
  };
  if (root_of(tensor) != root_of(base->tensor) && !tensor.is_inference()) {
    throw Refusal("returns an argument or variable that it has detached");
  }
  Layout view = Layout::of(tensor);
  view.offset -= base->tensor.storage_offset();
  return {.external = static_cast<std::size_t>(base - externals_.begin()), .view = std::move(view)};
}

void Take::describe_gradients() {
  if (has_odd_gradients_) throw Refusal("uses gradients that are sparse or share memory");
  Recording::Gradients& gradients = recording_->gradients.emplace();
  gradients.would_call_hooks = runs_backward_;
  ska::flat_hash_map<const c10::TensorImpl*, std::size_t> positions;
  for (const at::Tensor& result : results_)
    positions.emplace(result.unsafeGetTensorImpl(), positions.size());
  for (const External& external : externals_) {
    const at::Tensor& grad = grad_of(external.tensor);
    gradients.were_present.push_back(external.grad.defined());
    if (external.grad.defined() && region_of(external.grad) != nullptr && !gradients.signature) {
      gradients.signature = signature(inputs_);
    }
    if (grad.is_same(external.grad) || !grad.defined()) {
      using Choice = Recording::Gradients;
      gradients.choices.push_back(grad.is_same(external.grad) ? Choice::kSame : Choice::kNone);
      continue;
    }
    if (recorder_.regions[recorder_.regions.view(grad).slot].is_external() ||
        grad.requires_grad()) {
      throw Refusal("sets .grad to an argument, a variable, or a tensor with a history");
    }
    const auto [position, is_new] = positions.emplace(grad.unsafeGetTensorImpl(), results_.size());
    if (is_new) add_result(grad);
    gradients.choices.push_back(static_cast<int>(position->second));
  }
}

void Take::describe_effects() {
  Recording& recording = *recording_;
  recording.is_inference = std::ranges::any_of(results_, &at::Tensor::is_inference);
  if (recording.is_inference && !std::ranges::all_of(results_, &at::Tensor::is_inference)) {
    throw Refusal("makes only some of its results in inference mode");
  }
  recording.draws =
      recorder_.random_total != 0 || std::ranges::any_of(recorder_.steps, &Step::draws_on_host);
  for (const Region& region : recorder_.regions.all) {
    if (region.kept) recording.anchors.add(region.kept);
  }
  const auto note_input = [&](std::size_t position, std::uint32_t version) {
    if (is_written(inputs_[position])) recording.written_inputs.push_back(position);
    if (version_of(inputs_[position]) != version) recording.bumped_inputs.push_back(position);
  };
  std::size_t next_grad = recording.argument_count;
  for (std::size_t i = 0; i < externals_.size(); ++i) {
    const auto& [tensor, version, grad, grad_version] = externals_[i];
    if (grad.defined()) note_input(next_grad++, grad_version);
    if (i < recording.argument_count) {
      note_input(i, version);
    } else if (region_of(tensor) != nullptr) {
      recording.used_variables.push_back(tensor);
      if (is_written(tensor)) recording.written_variables.push_back(tensor);
      if (version_of(tensor) != version) recording.bumped_variables.push_back(tensor);
    }
  }
}

void Take::describe_spent(std::size_t result) {
  const at::Tensor& tensor = results_[result];
  try {
    const WithKeys none;
    const c10::AutoGradMode no_graph(false);
    differentiate({autograd::impl::gradient_edge(tensor)}, {at::ones_like(tensor)},
                  external_edges(), [](Node& node) {
                    if (is_leaf_node(node))
                      throw Refusal("makes a tensor that requires a gradient");
                  });
  } catch (const c10::Error& error) {
    if (error.msg().starts_with(autograd::ERR_BACKWARD_TWICE)) {
      recording_->spent.emplace_back(result, tensor.grad_fn()->name());
      return;
    }
  }
  throw Refusal("runs a backward pass, and returns a result that can still be differentiated");
}

void Take::describe_histories() {
  Tensors ends;
  for (std::size_t i = 0; i < results_.size(); ++i) {
    const at::Tensor& result = results_[i];
    if (result.is_view() && c10::GradMode::is_enabled() && !result.requires_grad() &&
        std::ranges::count(results_, storage_of(result), storage_of) != 1) {
      throw Refusal("returns views of each other, which may be given a history later");
    }
    if (!result.requires_grad()) continue;
    if (result.is_leaf()) throw Refusal("returns a new tensor that requires a gradient of its own");
    if (runs_backward_) {
      describe_spent(i);
      continue;
    }
    if (std::ranges::count(results_, storage_of(result), storage_of) != 1) {
      throw Refusal("returns differentiable results that share memory");
    }
    recording_->ends.push_back(i);
    ends.push_back(result);
  }
  if (!log_.close(ends) && !ends.empty()) {
    throw Refusal("goes around autograd, as .data does, in computing a differentiable result");
  }
  if (ends.empty()) return;
  if (std::ranges::any_of(externals_, is_awaited, &External::tensor)) {
    throw Refusal("has gradients that are reduced as they come, which a replay would hold back");
  }
  const auto derivative = recording_->derivative = std::make_shared<Derivative>();
  derivative->argument_count = recording_->argument_count;
  derivative->variables = recording_->variables.tensors();
  derivative->draws_on_gpu = recorder_.random_total != 0;
  derivative->draws_on_host = std::ranges::any_of(recording_->tape->forward, &Step::draws_on_host);
  std::size_t rewritten_bytes = 0;
  for (const Region& region : recorder_.regions.all) {
    if (!region.is_external() || !region.is_written) continue;
    rewritten_bytes += region.input ? kMaxRewrittenBytes + 1 : region.storage_bytes;
    derivative->rewritten.push_back(region.kept);
  }
  if (rewritten_bytes > kMaxRewrittenBytes) {
    throw Refusal("writes an argument or large variables, and returns a differentiable result");
  }
  record_backward(*derivative, ends);
  derivative->log = std::move(log_);
}

void Take::record_backward(Derivative& derivative, const Tensors& ends) {
  Regions& regions = recorder_.regions;
  const std::size_t first_slot = regions.all.size();
  const autograd::edge_list targets = external_edges();
  autograd::edge_list roots;
  Tensors seeds;
  Slots& seed_slots = derivative.seeds;
  for (const at::Tensor& end : ends) {
    const WithKeys none;
    roots.push_back(autograd::impl::gradient_edge(end));
    const at::Tensor& seed = seeds.emplace_back(at::ones_like(end));
    seed_slots.push_back(regions.all.size());
    regions.add_inputs({&seed, 1});
    derivative.ends.push_back(
        {.name = end.grad_fn()->name(), .seed = Layout::of(seed), .device = seed.device()});
  }

  const WithKeys kernels(kLiveKeys);
  const auto restore = c10::make_scope_exit([modes = Modes::current()] { modes.apply(); });
  Modes{.cpu_dtype = at::kBFloat16, .gpu_dtype = at::kHalf}.apply();
  Tensors grads;
  try {
    grads = differentiate(roots, seeds, targets, [&](Node& node) {
      if (recorder_.refusal) throw Refusal(*recorder_.refusal + ", in its backward pass");
      if (is_leaf_node(node)) throw Refusal("makes a tensor that requires a gradient");
      recorder_.origin = ~log_.origin_of(node.sequence_nr());
      for (const Edge& edge : node.next_edges()) {
        const auto fed = std::ranges::find(roots, edge);
        if (fed != roots.end()) derivative.ends[fed - roots.begin()].feeds = true;
      }
    });
  } catch (const c10::Error& error) {
    const std::string& cause = error.msg();
    throw Refusal("has a backward pass that fails: " + cause.substr(0, cause.find('\n')));
  }

  ska::flat_hash_set<std::size_t> taken(seed_slots.begin(), seed_slots.end());
  std::vector<View>& results = derivative.exchange.results;
  for (std::size_t i = 0; i < grads.size(); ++i) {
    if (!grads[i].defined()) continue;
    View view = regions.view(grads[i]);
    // Autograd may keep a gradient as .grad and add to it, so none may share memory.
    if (view.slot < first_slot || !taken.insert(view.slot).second)
      view = regions.view(grads[i].clone());
    if (recorder_.refusal) break;
    recorder_.require_contents(view.slot);
    results.push_back(std::move(view));
    derivative.sources.push_back(i);
  }
  if (recorder_.refusal) throw Refusal(*recorder_.refusal + ", in its backward pass");
  if (results.empty()) throw Refusal("has a backward pass that gives no gradient");
  describe_needs(derivative, first_slot);
}

void Take::describe_needs(Derivative& derivative, std::size_t first_slot) {
  const Slots& seeds = derivative.seeds;
  const Regions& regions = recorder_.regions;
  Recording::Tape& tape = *recording_->tape;
  derivative.steps = std::move(recorder_.steps);
  std::vector<bool> is_read(regions.all.size());
  for (const Step& step : derivative.steps) {
    vet_backward(step, regions, first_slot);
    for (const std::size_t slot : step.reads) is_read[slot] = true;
    for_each_tensor(step.arguments,
                    [&](const at::Tensor&, Position) { derivative.saves_tensors = true; });
  }
  for (std::size_t slot = 0; slot < is_read.size(); ++slot) {
    const Region& region = regions[slot];
    if (!is_read[slot] || contains(seeds, slot)) continue;
    if (region.kept) derivative.anchors.add(region.kept);
    if (slot >= first_slot) continue;
    derivative.saves_tensors = true;
    if (!region.is_external()) tape.forward_exchange.saved.push_back(slot);
    if (!region.input) continue;
    if (*region.input >= derivative.argument_count) throw Refusal("differentiates through a .grad");
    derivative.inputs.push_back(*region.input);
    tape.backward_inputs.push_back(slot);
  }
  tape.backward_inputs.insert(tape.backward_inputs.end(), seeds.begin(), seeds.end());
  const auto reads = [&](const at::Tensor& tensor) {
    const auto slot = regions.known(storage_of(tensor));
    return slot && is_read[*slot];
  };
  for (std::size_t i = 0; i < externals_.size(); ++i) {
    if (reads(externals_[i].tensor)) derivative.read.push_back(i);
  }
  for (std::size_t i = 0; i < derivative.ends.size(); ++i) {
    derivative.ends[i].is_saved = reads(results_[recording_->ends[i]]);
  }
}

std::shared_ptr<Recording> Take::conclude(const Tensors& outputs) {
  require_repeatable();
  recording_->fixed_arguments = recording_->find_fixed(arguments_.tensors());
  for (const at::Tensor& output : outputs) recording_->outputs.push_back(describe_output(output));
  if (uses_gradients_) describe_gradients();
  describe_effects();
  Recording::Tape& tape = *recording_->tape;
  tape.forward = std::exchange(recorder_.steps, {});
  tape.random_total = recorder_.random_total;
  describe_histories();
  recorder_.regions.close();
  tape.regions = std::move(recorder_.regions);
  return std::move(recording_);
}

}  // namespace launcher::pytorch
