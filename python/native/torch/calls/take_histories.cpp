// The part of a take that records what a later backward pass does.
#include <ATen/ops/ones_like.h>
#include <c10/util/ScopeExit.h>

#include "torch/calls/take.hpp"
#include "torch/compat/keys.hpp"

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

  is_in_backward_ = true;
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

}  // namespace launcher::pytorch
