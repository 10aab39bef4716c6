#include "bindings/torch_accumulate.hpp"

#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/graph_task.h>

namespace launcher::python {
namespace {

namespace autograd = torch::autograd;

// Whether the engine would do nothing but call the edge's node with this gradient.
bool is_plain_leaf(const autograd::Edge& edge, const at::Tensor& grad,
                   const std::optional<c10::Stream>& stream) {
  // A leaf holds its node weakly, so any other holder is another edge, or such as DDP.
  if (!grad.defined() || edge.function.use_count() != 1) return false;
  auto* leaf = dynamic_cast<autograd::AccumulateGrad*>(edge.function.get());
  if (leaf == nullptr || has_hooks(*leaf) || leaf->stream() != stream) return false;
  const autograd::InputMetadata& wanted = leaf->input_metadata(0);
  return wanted.is_same_shape(grad) && wanted.grad_dtype() == grad.scalar_type() &&
         wanted.device() == grad.device();
}

}  // namespace

bool has_hooks(autograd::Node& node) {
  return !node.tensor_pre_hooks().empty() || !node.retains_grad_hooks().empty() ||
         !node.pre_hooks().empty() || !node.post_hooks().empty() ||
         node.tensor_post_acc_grad_hooks();
}

void accumulate_unshared(autograd::Node& node, autograd::variable_list& grads) {
  const auto* chosen = autograd::get_current_graph_task_exec_info();
  if (chosen == nullptr || !chosen->empty() || autograd::get_current_graph_task_keep_graph())
    return;
  if (!node.post_hooks().empty()) return;
  const std::optional<c10::Stream> stream = node.stream();
  // One is left to the engine, which orders the caller's stream after those of the leaves it ran.
  bool has_left_one = false;
  for (std::size_t i = 0; i < grads.size(); ++i) {
    autograd::Edge& edge = node.next_edges().at(i);
    if (!is_plain_leaf(edge, grads[i], stream) || !std::exchange(has_left_one, true)) continue;
    autograd::variable_list grad(1);
    std::swap(grad.front(), grads[i]);
    (*std::exchange(edge, {}).function)(std::move(grad));
  }
}

}  // namespace launcher::python
