#include "bindings/torch_autograd.hpp"

#include <nanobind/stl/vector.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/saved_variable.h>

#include "torch/results.hpp"

namespace launcher::python {
namespace {

namespace nb = nanobind;
namespace autograd = torch::autograd;
using Tensors = std::vector<at::Tensor>;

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

 private:
  Tensors apply(Tensors&& grads) override {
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

void attach(nb::callable run, const Tensors& saved, const Tensors& outputs,
            const TensorList& sources) {
  const std::shared_ptr<Replayed> node(new Replayed(std::move(run), saved, sources.tensors),
                                       autograd::deleteNode);
  for (at::Tensor output : outputs) autograd::create_gradient_edge(output, node);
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
