#include "torch/calls/take.hpp"

#include <ATen/ops/empty.h>

#include "torch/calls/checks.hpp"
#include "torch/operators/foreign.hpp"
#include "torch/operators/kernel_watch.hpp"
#include "torch/operators/own.hpp"

namespace launcher::pytorch {
namespace {

using autograd::Edge;
using autograd::Node;

// Following a longer call takes more time and memory than its replay is likely to save.
constexpr std::size_t kMostCalls = 100'000;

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
    refuse(is_dense(tensor) && !is_plain(tensor)
               ? "reaches a tensor that has been cloned lazily"
               : "reaches a tensor that is not dense and ordinary");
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
  if (++call_count_ > kMostCalls) refuse("calls too many operators");
  if (traits == nullptr) {
    traits = &kind_of_foreign(op).traits;
    recording_->registrations = registration_count();
  }
  try {
    if (autograd::get_current_graph_task_id() >= 0) {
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
  if (traits.name == "_scaled_dot_product_efficient_attention" && !is_refused()) {
    keep_seeds_on_gpu(recorder_.steps.back(), recorder_.regions);
  }
}

void Take::on_read(const at::Tensor& tensor) {
  const bool is_exact = at::isIntegralType(tensor.scalar_type(), true);
  const bool is_late = tensor.is_floating_point() && std::exchange(expects_number, false);
  if (is_in_backward_ || !is_plain(tensor) || tensor.numel() != 1 || !(is_exact || is_late) ||
      reads_.size() == gpu::kMostWords) {
    refuse(std::string(kReadsValues));
    return;
  }
  // The tensor may be written later.
  const c10::AutoGradMode no_history(false);
  const at::Tensor copy = tensor.clone();
  if (is_refused()) return;
  if (is_late) {
    read_numbers.push_back(copy);
    return;
  }
  const WithKeys none;
  Read& read = reads_.emplace_back(Read{recorder_.regions.view(copy), recorder_.steps.size()});
  std::memcpy(&read.word, copy.cpu().const_data_ptr(), copy.itemsize());
  if (!can_be_checked(read, recorder_.steps, recorder_.regions)) refuse(std::string(kReadsValues));
}

at::Tensor Take::add_late_numbers(c10::Device device, std::span<const double> numbers) {
  const WithKeys none;
  const c10::InferenceMode ordinary(false);
  const at::Tensor late =
      at::empty({std::ssize(numbers)}, at::TensorOptions(device).dtype(at::kDouble));
  write_numbers(late, numbers);
  recorder_.regions.add_captured(late);
  return recording_->late_numbers.emplace_back(late);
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
  if (recorder_.regions[view.slot].device != tensor.device())
    throw Refusal("returns attention's seeds");
  recording_->tape->forward_exchange.results.push_back(view);
  results_.push_back(tensor);
  return results_.size() - 1;
}

Recording::Output Take::describe_whole(const at::Tensor& tensor) {
  if (const auto found = numbers_.find(tensor.unsafeGetTensorImpl()); found != numbers_.end()) {
    return {.external = found->second};
  }
  if (recorder_.regions[recorder_.regions.view(tensor).slot].is_external()) {
    throw Refusal("returns a gradient, or the .data of an argument or variable");
  }
  if (grad_of(tensor).defined()) throw Refusal("returns a new tensor that has a .grad");
  const auto earlier =
      std::ranges::find_if(results_, [&](const auto& it) { return it.is_same(tensor); });
  return {earlier != results_.end() ? earlier - results_.begin() : add_result(tensor)};
}

// A view of what the caller has too is taken again on each call, so that autograd knows of it.
Recording::Output Take::describe_output(const at::Tensor& tensor, const Tensors& all) {
  const auto is_alias = [&](const at::Tensor& other) {
    return !other.is_same(tensor) && other.is_alias_of(tensor);
  };
  if (!is_plain(tensor) || (!recorder_.regions[recorder_.regions.view(tensor).slot].is_external() &&
                            std::ranges::none_of(all, is_alias))) {
    return describe_whole(tensor);
  }
  auto [base, views] = log_.origin_of_view(tensor);
  if (!base.defined() || views.empty()) return describe_whole(tensor);
  const WithKeys none;
  at::Tensor again = base;
  for (const ViewCall& view : views) again = view.apply(std::move(again));
  if (!again.is_alias_of(tensor) || !Layout::of(again).describes(tensor) ||
      again.requires_grad() != tensor.requires_grad() ||
      again.is_inference() != tensor.is_inference() || (!tensor.is_leaf() && runs_backward_) ||
      grad_of(tensor).defined()) {
    return describe_whole(tensor);
  }
  Recording::Output output = describe_whole(base);
  output.views = std::move(views);
  return output;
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
  ska::flat_hash_set<const void*> counted;
  const auto note_input = [&](std::size_t position, std::uint32_t version) {
    if (is_written(inputs_[position])) recording.written_inputs.push_back(position);
    const at::Tensor& input = inputs_[position];
    if (version_of(input) == version) return;
    // Inputs that share a version in this call need not in the next.
    recording.bumped_inputs.insert(recording.bumped_inputs.end(), version_of(input) - version,
                                   position);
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
      if (is_written(tensor) && version_of(tensor) == version)
        recording.written_unseen.push_back(tensor);
      // Views of one tensor share its version.
      if (version_of(tensor) != version &&
          counted.insert(identity_of(autograd::impl::version_counter(tensor))).second) {
        recording.bumped_variables.insert(recording.bumped_variables.end(),
                                          version_of(tensor) - version, tensor);
      }
    }
  }
}

std::shared_ptr<Recording> Take::conclude(const Tensors& outputs) {
  require_repeatable();
  recording_->checks = plan_checks(reads_, recorder_.steps, recorder_.regions);
  recording_->fixed_arguments = recording_->find_fixed(arguments_.tensors());
  for (const at::Tensor& output : outputs)
    recording_->outputs.push_back(describe_output(output, outputs));
  if (uses_gradients_) describe_gradients();
  describe_effects();
  Recording::Tape& tape = *recording_->tape;
  tape.forward = std::exchange(recorder_.steps, {});
  tape.random_total = recorder_.random_total;
  recording_->operator_count = tape.forward.size();
  for (const Region& region : recorder_.regions.all) {
    if (!region.fixed_address) recording_->moved_bytes += region.size_bytes;
  }
  describe_histories();
  recorder_.regions.close();
  tape.regions = std::move(recorder_.regions);
  return std::move(recording_);
}

}  // namespace launcher::pytorch
