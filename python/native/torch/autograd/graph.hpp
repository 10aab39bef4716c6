// Walking and running autograd's graph, without its engine.
#pragma once

#include "torch/compat/nodes.hpp"
#include "torch/operators/layout.hpp"

namespace launcher::pytorch {

namespace autograd = torch::autograd;
using Nodes = std::vector<autograd::Node*>;

/// Every node that the edges lead to, without what is only behind those in `stops`.
Nodes nodes_behind(const autograd::edge_list& roots, const autograd::edge_list& stops = {});

/// Whether any of the user's code sees the gradients that go into a node or come out of it.
bool has_hooks(autograd::Node& node);

/// The same for a leaf, which may have no node at the moment.
bool has_hooks(const at::Tensor& leaf);

/// Whether something acts on a leaf's gradient as soon as that is there, as DDP does.
bool is_awaited(const at::Tensor& leaf);

/// Its .grad, without PyTorch's warning for a tensor that is no leaf.
const at::Tensor& grad_of(const at::Tensor& tensor);

/// Whether a node's code is PyTorch's own or ours, and so reaches memory only through operators.
bool is_built_in(const autograd::Node& node);

/// The gradient along each of `targets`, given those along `roots`. It runs on this thread, calls
/// no hook, sets no .grad, and leaves the graph as it was. `before` is told of each node that it
/// runs. Do not call it inside one of the engine's passes: nodes would ask that which gradients to
/// skip.
Tensors differentiate(const autograd::edge_list& roots, const Tensors& grads,
                      const autograd::edge_list& targets,
                      c10::function_ref<void(autograd::Node&)> before);

}  // namespace launcher::pytorch
