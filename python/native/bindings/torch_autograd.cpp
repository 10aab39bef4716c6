#include "bindings/torch_autograd.hpp"

#include <c10/core/StreamGuard.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/csrc/autograd/saved_variable.h>

#include <map>

#include "bindings/torch_accumulate.hpp"
#include "torch/results.hpp"

namespace launcher::python {
namespace {

namespace nb = nanobind;
namespace autograd = torch::autograd;
using Tensors = std::vector<at::Tensor>;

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

// A recorded backward pass. An autograd.Function would make a Python object of every gradient.
class Replayed final : public autograd::Node {
 public:
  Replayed(nb::callable run, const Tensors& saved, const Tensors& sources)
      : Node(autograd::collect_next_edges(sources)), run_(std::move(run)) {
    for (const at::Tensor& tensor : saved) saved_.emplace_back(tensor, false);
  }
  Replayed(const Replayed&) = delete;
  Replayed& operator=(const Replayed&) = delete;
  ~Replayed() override {
    const nb::handle run = run_.release();
    if (Py_IsInitialized() == 0) return;
    const nb::gil_scoped_acquire locked;
    run.dec_ref();
  }

  [[nodiscard]] std::string name() const override { return "ReplayedBackward"; }

  void release_variables() override {
    const std::scoped_lock lock(mutex_);
    for (autograd::SavedVariable& saved : saved_) saved.reset_data();
  }

  /// From the results' gradients, those that are left to send along the edges.
  Tensors compute(Tensors grads) {
    Tensors found = replay(std::move(grads));
    if (!saved_.empty()) accumulate_unshared(*this, found);
    return found;
  }

  /// Set if an earlier node calls compute(), and leaves its result here.
  std::optional<Parcels> parcels;

 private:
  Tensors apply(Tensors&& grads) override {
    return parcels ? parcels->take() : compute(std::move(grads));
  }

  Tensors replay(Tensors grads) {
    Tensors saved;
    {
      const std::scoped_lock lock(mutex_);
      for (const autograd::SavedVariable& tensor : saved_) saved.push_back(tensor.unpack());
    }
    const nb::gil_scoped_acquire locked;
    try {
      const nb::object answer = run_(saved, std::move(grads));
      auto& results = nb::cast<pytorch::Results&>(answer[0]);
      Tensors found;
      std::size_t next = 0;
      for (const nb::handle is_present : answer[1]) {
        found.push_back(is_present.is(Py_True) ? results.get(next++) : at::Tensor());
      }
      return found;
    } catch (nb::python_error& error) {
      // Autograd carries this kind back to the thread that called backward().
      error.restore();
      python_error carried;
      carried.persist();
      throw std::move(carried);  // NOLINT(*-throw-by-value-catch-by-reference)
    }
  }

  nb::callable run_;
  std::vector<autograd::SavedVariable> saved_;  // Under mutex_.
};

// Leads to one other node, and sends it nothing.
class Stage final : public autograd::Node {
 public:
  Stage(std::shared_ptr<Node> next, std::function<void(Tensors)> work)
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
std::shared_ptr<autograd::Node> set_aside(const std::shared_ptr<Replayed>& node,
                                          const Tensors& outputs) {
  for (const at::Tensor& output : outputs) node->add_input_metadata(output);
  Parcels& parcels = node->parcels.emplace();
  const auto compute = [&node = *node, &parcels](const Tensors& /*none*/) {
    const c10::OptionalStreamGuard on_stream(node.stream());
    parcels.put(node.compute(parcels.take()));
  };
  const std::shared_ptr<Stage> aside(new Stage(node, compute), autograd::deleteNode);
  aside->add_input_metadata(autograd::Node::undefined_input{});
  return {new Stage(aside, [&parcels](Tensors grads) { parcels.put(std::move(grads)); }),
          autograd::deleteNode};
}

// Stands between one result and Replayed. If the result is computed from others, their gradients
// lack its share, which stays inside Replayed. So it has an edge to each of them, over which it
// sends nothing, but which has it run before anybody can see those gradients.
class Relay final : public autograd::Node {
 public:
  [[nodiscard]] std::string name() const override { return "ReplayedResult"; }

 private:
  static bool is_watched(autograd::Node& node) {
    if (has_hooks(node)) return true;
    const auto* wanted = autograd::get_current_graph_task_exec_info();
    if (wanted == nullptr) return false;
    const auto found = wanted->find(&node);
    return found != wanted->end() && found->second.captures_;
  }

  Tensors apply(Tensors&& grads) override {
    for (std::size_t edge = 1; edge < num_outputs(); ++edge) {
      if (!is_watched(*next_edge(edge).function)) continue;
      throw std::runtime_error(
          "the gradient with respect to a result of a parallelized function would lack the part "
          "from its other results; split the function at that result");
    }
    grads.resize(num_outputs());
    return std::move(grads);
  }
};

// Outputs by position, each with the earlier ones of this list that it is computed from.
using Feeders = std::vector<std::pair<std::size_t, std::vector<std::size_t>>>;

void attach(nb::callable run, const Tensors& saved, const Tensors& outputs,
            const TensorList& sources, const Feeders& feeders, bool is_fork) {
  const std::shared_ptr<Replayed> node(new Replayed(std::move(run), saved, sources.tensors),
                                       autograd::deleteNode);
  const std::shared_ptr<autograd::Node> first = is_fork ? set_aside(node, outputs) : node;
  for (at::Tensor output : outputs) autograd::create_gradient_edge(output, first);
  for (const auto& [index, fed_by] : feeders) {
    at::Tensor output = outputs.at(index);
    const std::shared_ptr<Relay> relay(new Relay, autograd::deleteNode);
    relay->add_next_edge(autograd::impl::gradient_edge(output));
    for (const std::size_t feeder : fed_by) {
      relay->add_next_edge(autograd::impl::gradient_edge(outputs.at(feeder)));
    }
    autograd::create_gradient_edge(output, relay);
  }
}

// Hides the history behind a tensor from autograd, until it is undone.
struct Cut {
  std::shared_ptr<autograd::Node> node;
  autograd::edge_list edges;
};

}  // namespace

void bind_autograd(nb::module_& module) {
  module.def("attach", &attach);
  nb::class_<Cut>(module, "Cut")
      .def("__init__",
           [](Cut* self, const at::Tensor& tensor) {
             const auto& node = tensor.grad_fn();
             if (!node) throw nb::value_error("a leaf has no history to cut");
             const autograd::edge_list none(node->num_outputs());
             new (self) Cut{node, std::exchange(node->next_edges(), none)};
           })
      .def("undo", [](Cut& self) { self.node->next_edges() = self.edges; });
}

}  // namespace launcher::python
