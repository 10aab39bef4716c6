#include "torch/autograd/replayed.hpp"

#include <ATen/ThreadLocalState.h>
#include <ATen/ops/empty_strided.h>
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <c10/util/flat_hash_map.h>
#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <future>
#include <map>

#include "torch/autograd/accumulate.hpp"
#include "torch/autograd/originals.hpp"
#include "torch/intercept/session.hpp"
#include "torch/run/sweep.hpp"

namespace launcher::pytorch {
namespace {

using autograd::Edge;
using autograd::Node;

constexpr std::string_view kReplayedPass = "a replayed backward pass";
std::atomic<std::size_t> histories = 0;

void require_unchanged(bool is_unchanged) {
  TORCH_CHECK(is_unchanged,
              "one of the variables needed for gradient computation has been modified by an "
              "inplace operation since the parallelized function ran");
}

// Whether operators are being watched or transformed, as by FlopCounterMode or vmap.
bool is_under_mode() {
  return c10::impl::TorchDispatchModeTLS::stack_len() != 0 ||
         c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::VmapMode) ||
         c10::impl::tls_is_dispatch_key_included(c10::DispatchKey::FuncTorchDynamicLayerFrontMode);
}

// Gradients on their way between nodes, for each backward pass that is running.
class Parcels {
 public:
  void put(Tensors grads) {
    const std::scoped_lock lock(mutex_);
    by_pass_[autograd::get_current_graph_task_id()] = std::move(grads);
  }
  Tensors take() {
    const std::scoped_lock lock(mutex_);
    auto parcel = by_pass_.extract(autograd::get_current_graph_task_id());
    TORCH_CHECK(parcel, "a forked call's backward pass was entered in the middle");
    return std::move(parcel.mapped());
  }

 private:
  std::mutex mutex_;
  std::map<int, Tensors> by_pass_;
};

// A result's grad_fn. It holds the user's hooks, so it stays when the graph behind it is replaced.
class Relay final : public Node {
 public:
  Relay(Edge next, std::string name)
      : Node(autograd::edge_list{std::move(next)}), name_(std::move(name)) {}

  [[nodiscard]] std::string name() const override { return name_; }

 private:
  Tensors apply(Tensors&& grads) override {
    TORCH_CHECK(next_edge(0).is_valid(), autograd::ERR_BACKWARD_TWICE);
    return std::move(grads);
  }

  std::string name_;
};

class Replayed final : public Node {
 public:
  Replayed(std::shared_ptr<Derivative> derivative, Origin origin, const Tensors& arguments,
           Tensors frames, const Tensors& ends)
      : derivative_(std::move(derivative)),
        kept_(std::make_shared<Kept>(std::move(origin), std::move(frames))) {
    const Tensors& variables = derivative_->variables;
    autograd::edge_list edges;
    edges.reserve(derivative_->sources.size());
    for (const std::size_t source : derivative_->sources) {
      edges.push_back(autograd::impl::gradient_edge(
          source < arguments.size() ? arguments[source] : variables[source - arguments.size()]));
    }
    set_next_edges(std::move(edges));
    for (const at::Tensor& argument : arguments) {
      kept_->arguments.push_back(argument.tensor_data());
      kept_->versions.push_back(version_of(argument));
    }
    kept_->originals.emplace(*derivative_, arguments, ends);
    for (std::size_t i = 0; i < variables.size(); ++i) {
      fetch_ahead(variables, i);
      kept_->versions.push_back(version_of(variables[i]));
    }
    for (std::size_t i = 0; i < ends.size(); ++i) {
      if (derivative_->ends[i].is_saved)
        kept_->saved_ends.push_back(autograd::impl::version_counter(ends[i]));
    }
    ++histories;
  }
  Replayed(const Replayed&) = delete;
  Replayed& operator=(const Replayed&) = delete;
  ~Replayed() override { --histories; }

  [[nodiscard]] std::string name() const override { return "ReplayedBackward"; }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    if (derivative_->saves_tensors && !is_partial_) kept_.reset();
  }

  /// From the results' gradients, those that are left to send along the edges.
  Tensors compute(Tensors grads) {
    const Pause pause(kReplayedPass);
    const std::shared_ptr<const Kept> kept = hold();
    TORCH_CHECK(kept, autograd::ERR_BACKWARD_TWICE);
    const bool needs_graph = c10::GradMode::is_enabled() || kept->originals->needs_rebuilding();
    const Derivative::Variant* variant = needs_graph ? nullptr : variant_for(grads);
    if (variant == nullptr) {
      autograd::edge_list roots;
      for (const at::Tensor& end : rebuild(*kept, [](std::size_t, at::Tensor&) {})) {
        roots.push_back(autograd::impl::gradient_edge(end));
      }
      const auto outside_this_pass = [&, state = at::ThreadLocalState()] {
        const at::ThreadLocalStateGuard as_here(state);
        const c10::OptionalStreamGuard on_stream(stream());
        return differentiate(roots, grads, next_edges(), [](Node&) {});
      };
      return std::async(std::launch::async, outside_this_pass).get();
    }
    Tensors found = replay(*kept, *variant, std::move(grads));
    if (derivative_->saves_tensors) accumulate_unshared(*this, found);
    return found;
  }

  /// Whether the recorded pass gives what eager's would, and uses up what that would.
  bool serves(const Pass& pass, const ska::flat_hash_set<const Node*>& reached,
              const ska::flat_hash_set<const Node*>& inputs) const {
    if (pass.creates_graph || autograd::AnomalyMode::is_enabled() ||
        is_autocasting(derivative_->device) || is_under_mode()) {
      return false;
    }
    // The recorded pass gives all gradients at once, and the hooks would fire in another order.
    const auto is_hooked_leaf = [](const Edge& edge) {
      Node& next = *edge.function;
      return next.num_outputs() == 0 &&
             (!next.tensor_pre_hooks().empty() || next.tensor_post_acc_grad_hooks());
    };
    if (std::ranges::count_if(next_edges(), is_hooked_leaf) > 1) return false;
    bool reaches_all = true;
    for (std::size_t i = 0; i < relays.size(); ++i) {
      reaches_all &= derivative_->ends[i].feeds || reached.count(relays[i].lock().get()) != 0;
    }
    for (std::size_t i = 0; i < relays.size(); ++i) {
      const NodePointer<> relay = relays[i].lock();
      if (!relay) continue;
      // A result that is left out may get a pass of its own, through what this one leaves.
      const bool feeds = derivative_->ends[i].feeds;
      if (reached.count(relay.get()) == 0 && !(feeds && reaches_all)) return false;
      if (feeds && (has_hooks(*relay) || inputs.count(relay.get()) != 0)) return false;
    }
    return true;
  }

  /// A pass to some of the leaves drops the others' gradients, and leaves the node for a pass to
  /// those. Later calls run live, which computes only what is asked for.
  void expect(const ska::flat_hash_set<const Node*>& inputs) {
    const std::scoped_lock lock(mutex_);
    is_partial_ = !inputs.empty() && std::ranges::any_of(next_edges(), [&](const Edge& edge) {
      return edge.function->num_outputs() == 0 && inputs.count(edge.function.get()) == 0;
    });
    if (is_partial_) derivative_->has_been_bypassed = true;
  }

  void make_way() {
    const Pause pause(kReplayedPass);
    const std::shared_ptr<const Kept> kept = hold();
    if (!kept) return;  // Running the node says that it is used up.
    const NodePointer<> self = getptr();
    const c10::OptionalStreamGuard on_stream(stream());
    rebuild(*kept, [&](std::size_t i, at::Tensor& end) {
      const NodePointer<> relay = relays[i].lock();
      if (!relay) return;
      relay->next_edges().front() = autograd::impl::gradient_edge(end);
      autograd::impl::set_gradient_edge(end, {relay, 0});
    });
  }

  std::vector<WeakNodePointer> relays;
  /// Set if an earlier node calls compute(), and leaves its result here.
  std::optional<Parcels> parcels;

 private:
  struct Kept {
    Origin origin;
    Tensors frames;
    /// Without their histories, which may come to lead here.
    Tensors arguments;
    /// By external.
    std::vector<std::uint32_t> versions;
    std::vector<c10::VariableVersion> saved_ends;
    std::optional<Originals> originals;
  };

  Tensors apply(Tensors&& grads) override {
    return parcels ? parcels->take() : compute(std::move(grads));
  }

  std::shared_ptr<const Kept> hold() {
    const std::scoped_lock lock(mutex_);
    return kept_;
  }

  const at::Tensor& external(const Kept& kept, std::size_t number) const {
    const std::size_t count = kept.arguments.size();
    return number < count ? kept.arguments[number] : derivative_->variables[number - count];
  }

  void require_intact(const Kept& kept) const {
    TORCH_CHECK(derivative_->anchors.hold(),
                "the storage of a parameter or buffer needed for gradient computation has been "
                "resized or moved since the parallelized function ran");
    for (const std::size_t number : derivative_->read) {
      require_unchanged(version_of(external(kept, number)) == kept.versions[number]);
    }
    for (const c10::VariableVersion& end : kept.saved_ends)
      require_unchanged(end.current_version() == 0);
  }

  const Derivative::Variant* variant_for(const Tensors& grads) const {
    // Zeros can stand for a missing gradient if they are only added to one that is there.
    bool is_whole = true;
    std::vector<bool> is_given;
    for (std::size_t i = 0; i < grads.size(); ++i) {
      is_given.push_back(grads[i].defined());
      is_whole &= grads[i].defined() || derivative_->ends[i].feeds;
    }
    if (is_whole) is_given.assign(grads.size(), true);
    try {
      return derivative_->variant(is_given);
    } catch (const Refusal&) {
      return nullptr;
    }
  }

  Tensors replay(const Kept& kept, const Derivative::Variant& variant, Tensors grads) const {
    require_intact(kept);
    Tensors given = kept.frames;
    for (const std::size_t argument : derivative_->inputs)
      given.push_back(kept.arguments[argument]);
    for (std::size_t i = 0; i < grads.size(); ++i) {
      const Derivative::End& end = derivative_->ends[i];
      const at::Tensor& grad = grads[i];
      if (grad.defined() && is_plain(grad) && end.seed.describes(grad)) {
        given.push_back(grad);
        continue;
      }
      const at::Tensor seed = at::empty_strided(
          end.seed.sizes, end.seed.strides, at::TensorOptions(end.device).dtype(end.seed.dtype));
      given.push_back(grad.defined() ? seed.copy_(grad.to_dense()) : seed.zero_());
    }
    Tensors found = variant.program->start(std::move(given), false)->finish();
    Tensors by_source;
    auto next = found.begin();
    for (const bool is_reached : variant.reaches) {
      by_source.push_back(is_reached ? std::move(*next++) : at::Tensor());
    }
    return by_source;
  }

  Tensors rebuild(const Kept& kept, c10::function_ref<void(std::size_t, at::Tensor&)> on_end) {
    derivative_->has_been_bypassed = true;
    require_intact(kept);
    const c10::InferenceMode with_history(false);
    const c10::impl::ExcludeDispatchKeyGuard unbatched(c10::DispatchKey::VmapMode);
    const c10::impl::ExcludeDispatchKeyGuard unseen_by_modes(c10::DispatchKey::Python);
    const std::vector<std::size_t>& numbers = derivative_->log.externals();
    Tensors externals;
    for (const std::size_t number : numbers) {
      const at::Tensor& tensor = external(kept, number);
      const auto is_its = [&](const c10::Storage& other) {
        return other.is_alias_of(tensor.storage());
      };
      require_unchanged(version_of(tensor) == kept.versions[number] ||
                        std::ranges::any_of(derivative_->rewritten, is_its));
      externals.push_back(tensor.tensor_data());
    }
    const std::vector<std::size_t>& sources = derivative_->sources;
    const auto connect = [&](std::size_t i, at::Tensor& tensor) {
      const auto source = std::ranges::lower_bound(sources, numbers[i]);
      if (source == sources.end() || *source != numbers[i]) return;
      autograd::impl::set_gradient_edge(tensor, next_edge(source - sources.begin()));
    };
    return kept.originals->rebuild(std::move(externals), [&](const Tensors& original) {
      return run_again(*derivative_, kept.origin, original, connect, on_end);
    });
  }

  std::shared_ptr<Derivative> derivative_;
  std::shared_ptr<Kept> kept_;  // Under mutex_. Null once the node is used up.
  bool is_partial_ = false;     // Under mutex_.
};

// Leads to one other node, and sends it nothing.
class Stage final : public Node {
 public:
  Stage(NodePointer<> next, std::function<void(Tensors)> work)
      : Node(autograd::edge_list{{std::move(next), 0}}), work_(std::move(work)) {}

  [[nodiscard]] std::string name() const override { return "ReplayedFork"; }

 private:
  Tensors apply(Tensors&& grads) override {
    if (task_should_compute_output(0)) work_(std::move(grads));
    return Tensors(1);
  }

  std::function<void(Tensors)> work_;
};

// Autograd has one thread for all of a GPU's nodes, while the thread that called backward() runs
// those of the CPU, and is mostly idle. So this computes `node` in one that has no GPU input,
// beside the eager part of the pass. The nodes before and after that keep autograd's order on the
// streams.
NodePointer<> set_aside(const NodePointer<Replayed>& node, const Tensors& ends) {
  for (const at::Tensor& end : ends) node->add_input_metadata(end);
  Parcels& parcels = node->parcels.emplace();
  const auto aside = make_node<Stage>(node, [&node = *node, &parcels](const Tensors& /*none*/) {
    const c10::OptionalStreamGuard on_stream(node.stream());
    parcels.put(node.compute(parcels.take()));
  });
  aside->add_input_metadata(Node::undefined_input{});
  return make_node<Stage>(aside, [&parcels](Tensors grads) { parcels.put(std::move(grads)); });
}

}  // namespace

void attach_history(const std::shared_ptr<Derivative>& derivative, Origin origin,
                    const Tensors& arguments, Tensors frames, const Tensors& ends, bool is_fork) {
  const auto node =
      make_node<Replayed>(derivative, std::move(origin), arguments, std::move(frames), ends);
  const NodePointer<> first = is_fork ? set_aside(node, ends) : NodePointer<>(node);
  for (std::size_t i = 0; i < ends.size(); ++i) {
    at::Tensor end = ends[i];
    const auto relay =
        make_node<Relay>(Edge(first, first->add_input_metadata(end)), derivative->ends[i].name);
    autograd::create_gradient_edge(end, relay);
    node->relays.emplace_back(NodePointer<>(relay));
  }
}

void attach_spent_history(at::Tensor& result, std::string name) {
  autograd::create_gradient_edge(result, make_node<Relay>(Edge(), std::move(name)));
}

bool has_replayed_histories() noexcept { return histories != 0; }

void prepare_replayed_histories(const Pass& pass, const Nodes& nodes) {
  ska::flat_hash_set<const Node*> reached;
  std::vector<NodePointer<>> replayed;
  for (Node* node : nodes) {
    if (typeid(*node) == typeid(Relay)) reached.insert(node);
    if (typeid(*node) == typeid(Replayed)) replayed.push_back(node->getptr());
  }
  if (replayed.empty()) return;
  ska::flat_hash_set<const Node*> inputs;
  for (const Edge& input : pass.inputs) inputs.insert(input.function.get());
  for (const NodePointer<>& node : replayed) {
    auto& call = static_cast<Replayed&>(*node);
    if (call.serves(pass, reached, inputs)) {
      call.expect(inputs);
    } else {
      call.make_way();
    }
  }
}

}  // namespace launcher::pytorch
