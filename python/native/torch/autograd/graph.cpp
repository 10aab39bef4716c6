#include "torch/autograd/graph.hpp"

#include <ATen/ops/add.h>
#include <c10/util/flat_hash_map.h>
#include <dlfcn.h>
#include <torch/csrc/autograd/engine.h>

#include <mutex>
#include <queue>

namespace launcher::pytorch {
namespace {

using autograd::Edge;
using autograd::Node;

const void* library_of(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 ? info.dli_fbase : nullptr;
}

}  // namespace

Nodes nodes_behind(const autograd::edge_list& roots, const autograd::edge_list& stops) {
  ska::flat_hash_set<const Node*> seen;
  for (const Edge& stop : stops) seen.insert(stop.function.get());
  Nodes nodes;
  const auto follow = [&](const autograd::edge_list& edges) {
    for (const Edge& edge : edges) {
      if (edge.function && seen.insert(edge.function.get()).second) {
        nodes.push_back(edge.function.get());
      }
    }
  };
  follow(roots);
  // NOLINTNEXTLINE(modernize-loop-convert): it grows meanwhile.
  for (std::size_t i = 0; i < nodes.size(); ++i) follow(nodes[i]->next_edges());
  return nodes;
}

bool has_hooks(Node& node) {
  return !node.tensor_pre_hooks().empty() || !node.retains_grad_hooks().empty() ||
         !node.pre_hooks().empty() || !node.post_hooks().empty() ||
         node.tensor_post_acc_grad_hooks();
}

bool has_hooks(const at::Tensor& leaf) {
  const autograd::AutogradMeta* meta = autograd::impl::get_autograd_meta(leaf);
  if (meta == nullptr) return false;
  if (!meta->hooks_.empty() || meta->post_acc_grad_hooks_) return true;
  const NodePointer<> node = meta->grad_accumulator_.lock();
  return node && has_hooks(*node);
}

bool is_awaited(const at::Tensor& leaf) {
  const autograd::AutogradMeta* meta = autograd::impl::get_autograd_meta(leaf);
  if (meta == nullptr) return false;
  const NodePointer<> node = meta->grad_accumulator_.lock();
  return node && !node->post_hooks().empty();
}

const at::Tensor& grad_of(const at::Tensor& tensor) {
  static const at::Tensor kNone;
  const autograd::AutogradMeta* meta = autograd::impl::get_autograd_meta(tensor);
  return meta != nullptr ? meta->grad_ : kNone;
}

bool is_built_in(const Node& node) {
  thread_local ska::flat_hash_map<const std::type_info*, bool> verdicts;
  const auto [found, is_new] = verdicts.emplace(&typeid(node), true);
  if (is_new) {
    Dl_info info{};
    const std::string_view file = dladdr(found->first, &info) != 0 ? info.dli_fname : "";
    found->second = file.ends_with("/libtorch_cpu.so") || file.ends_with("/libtorch_python.so") ||
                    info.dli_fbase == library_of(reinterpret_cast<const void*>(&library_of));
  }
  return found->second;
}

Tensors differentiate(const autograd::edge_list& roots, const Tensors& grads,
                      const autograd::edge_list& targets, c10::function_ref<void(Node&)> before) {
  struct Waiting {
    Tensors grads;
    int senders = 0;
    bool runs = false;
  };
  std::unordered_map<const Node*, Waiting> waiting;
  const Nodes nodes = nodes_behind(roots, targets);
  for (const Node* node : nodes) {
    waiting[node].runs = true;
    for (const Edge& edge : node->next_edges()) ++waiting[edge.function.get()].senders;
  }
  const auto send = [&](const Edge& edge, const at::Tensor& grad) {
    if (!edge.function || !grad.defined()) return;
    Tensors& sums = waiting[edge.function.get()].grads;
    sums.resize(edge.function->num_inputs());
    at::Tensor& sum = sums[edge.input_nr];
    sum = sum.defined() ? at::add(sum, grad) : grad;
  };
  for (std::size_t i = 0; i < roots.size(); ++i) send(roots[i], grads[i]);

  // The latest node goes first, as in autograd's engine, so that sums are taken in its order.
  std::priority_queue<std::pair<std::uint64_t, Node*>> ready;
  for (Node* node : nodes) {
    if (waiting[node].senders == 0) ready.emplace(node->sequence_nr(), node);
  }
  while (!ready.empty()) {
    Node& node = *ready.top().second;
    ready.pop();
    before(node);
    Tensors given = std::move(waiting[&node].grads);
    given.resize(node.num_inputs());
    Tensors found = node(std::move(given));
    autograd::validate_outputs(node.next_edges(), found,
                               [](const std::string& text) { return text; });
    for (std::size_t i = 0; i < found.size(); ++i) {
      const Edge& edge = node.next_edge(i);
      send(edge, std::exchange(found[i], {}));
      Waiting& next = waiting[edge.function.get()];
      if (--next.senders == 0 && next.runs)
        ready.emplace(edge.function->sequence_nr(), edge.function.get());
    }
  }
  Tensors reached;
  for (const Edge& target : targets) {
    Tensors& sums = waiting[target.function.get()].grads;
    reached.push_back(target.input_nr < sums.size() ? std::move(sums[target.input_nr])
                                                    : at::Tensor());
  }
  return reached;
}

}  // namespace launcher::pytorch
