#pragma once

#include <torch/csrc/autograd/function.h>

namespace launcher::python {

/// Whether any of the user's code sees the gradients that go into a node or come out of it.
bool has_hooks(torch::autograd::Node& node);

/// Adds gradients to the `.grad` of those leaves that nothing else in any graph leads to, and takes
/// them out of this pass. Autograd spends longer on scheduling a leaf than on accumulating it.
///
/// Call it during a backward pass, on the node's stream, and only if using up the node's saved
/// tensors keeps it from running again.
void accumulate_unshared(torch::autograd::Node& node, torch::autograd::variable_list& grads);

}  // namespace launcher::python
