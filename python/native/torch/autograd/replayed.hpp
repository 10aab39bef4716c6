// The history of a replayed call's results.
//
// One node stands for the whole call, and runs the recorded backward pass. That serves the usual
// use only. Before any other, the call's operators are run again with autograd, and eager's own
// graph takes the node's place.
#pragma once

#include "torch/autograd/derivative.hpp"
#include "torch/autograd/graph.hpp"

namespace launcher::pytorch {

/// Gives the `ends` of a replayed call their history.
void attach_history(const std::shared_ptr<Derivative>& derivative, Origin origin,
                    const Tensors& arguments, Tensors frames, const Tensors& ends, bool is_fork);

/// For a result whose graph the function's own backward pass used up. `name` is its node's.
void attach_spent_history(at::Tensor& result, std::string name);

/// A backward pass that is about to start.
struct Pass {
  autograd::edge_list roots;
  /// Empty if gradients go to every leaf.
  autograd::edge_list inputs;
  bool keeps_graph = false;
  bool creates_graph = false;
};

/// Whether any replayed call's history exists.
bool has_replayed_histories() noexcept;

/// Puts eager's graph in the place of each node among `nodes` that cannot serve the pass.
void prepare_replayed_histories(const Pass& pass, const Nodes& nodes);

}  // namespace launcher::pytorch
