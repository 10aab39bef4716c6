#pragma once

#include "torch/autograd/graph.hpp"

namespace launcher::pytorch {

/// Adds gradients to the `.grad` of those leaves that nothing else in any graph leads to, and takes
/// them out of this pass. Autograd spends longer on scheduling a leaf than on accumulating it.
///
/// Call it during a backward pass, on the node's stream, and only if using up the node's saved
/// tensors keeps it from running again.
void accumulate_unshared(autograd::Node& node, autograd::variable_list& grads);

}  // namespace launcher::pytorch
