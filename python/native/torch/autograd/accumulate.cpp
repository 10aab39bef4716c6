#include "torch/autograd/accumulate.hpp"

#include <torch/csrc/autograd/anomaly_mode.h>
#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/graph_task.h>

namespace launcher::pytorch {
namespace {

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

// Edges that the engine is not to follow in this pass. Later passes need them, to find that the
// node is used up. If the pass fails, they come back when the engine drops its callbacks.
class HiddenEdges {
 public:
  explicit HiddenEdges(NodePointer<> node) : node_(std::move(node)) {}
  HiddenEdges(const HiddenEdges&) = delete;
  HiddenEdges& operator=(const HiddenEdges&) = delete;
  ~HiddenEdges() { put_back(); }

  /// Gives the node that the edge leads to.
  autograd::Node& hide(std::size_t index) {
    edges_.emplace_back(index, std::exchange(node_->next_edges()[index], {}));
    return *edges_.back().second.function;
  }
  void put_back() noexcept {
    for (auto& [index, edge] : edges_) node_->next_edges()[index] = std::move(edge);
    edges_.clear();
    node_.reset();
  }

 private:
  NodePointer<> node_;
  std::vector<std::pair<std::size_t, autograd::Edge>> edges_;
};

}  // namespace

void accumulate_unshared(autograd::Node& node, autograd::variable_list& grads) {
  const auto* chosen = autograd::get_current_graph_task_exec_info();
  if (chosen == nullptr || !chosen->empty() || autograd::get_current_graph_task_keep_graph() ||
      autograd::AnomalyMode::is_enabled() || !node.post_hooks().empty()) {
    return;
  }
  node.release_variables();  // A pass that meets it with edges hidden then fails.
  const auto hidden = std::make_shared<HiddenEdges>(node.getptr());
  autograd::Engine::get_default_engine().queue_callback([hidden] { hidden->put_back(); });

  const std::optional<c10::Stream> stream = node.stream();
  // One is left to the engine, which orders the caller's stream after those of the leaves it ran.
  bool has_left_one = false;
  for (std::size_t i = 0; i < grads.size(); ++i) {
    if (!is_plain_leaf(node.next_edge(i), grads[i], stream)) continue;
    if (!std::exchange(has_left_one, true)) continue;
    autograd::variable_list grad(1);
    std::swap(grad.front(), grads[i]);
    hidden->hide(i)(std::move(grad));
  }
}

}  // namespace launcher::pytorch
