// launcher.torch._native. Its stub file documents it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <torch/csrc/autograd/function.h>

#include "bindings/tensor_caster.hpp"
#include "bindings/torch_trace.hpp"
#include "bindings/watch.hpp"
#include "torch/guards.hpp"
#include "torch/program.hpp"

namespace launcher::python {
namespace {

namespace nb = nanobind;
using pytorch::CapturedTensors;
using pytorch::Flight;
using pytorch::TensorProgram;
using Tensors = std::vector<at::Tensor>;

// Holds an object whose destructor waits for workers. They may need the GIL, to issue a warning.
template <typename T>
struct Unlocked {
  explicit Unlocked(std::unique_ptr<T> held) : object(std::move(held)) {}
  Unlocked(Unlocked&&) noexcept = default;
  Unlocked& operator=(Unlocked&&) = delete;
  ~Unlocked() {
    if (!object) return;
    const nb::gil_scoped_release released;
    object.reset();
  }

  std::unique_ptr<T> object;
};

struct Engine {
  std::shared_ptr<Launcher> launcher;
  c10::Device device;
};

// Tensors that stay out of Python, where each would cost an object on every call.
struct TensorList {
  Tensors tensors;
};

// Hides the history behind a tensor from autograd, until it is undone.
struct Cut {
  std::shared_ptr<torch::autograd::Node> node;
  torch::autograd::edge_list edges;
};

nb::bytes to_bytes(const std::string& text) { return nb::bytes(text.data(), text.size()); }

nb::object torch_error(const char* name) { return nb::module_::import_("torch._C").attr(name); }

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const c10::IndexError& error) {
    PyErr_SetString(PyExc_IndexError, error.what_without_backtrace());
  } catch (const c10::ValueError& error) {
    PyErr_SetString(PyExc_ValueError, error.what_without_backtrace());
  } catch (const c10::OutOfMemoryError& error) {
    PyErr_SetString(torch_error("OutOfMemoryError").ptr(), error.what_without_backtrace());
  } catch (const c10::LinAlgError& error) {
    PyErr_SetString(torch_error("_LinAlgError").ptr(), error.what_without_backtrace());
  } catch (const c10::Error& error) {
    PyErr_SetString(PyExc_RuntimeError, error.what_without_backtrace());
  }
}

void bind_guards(nb::module_& module) {
  module.def("has_cuda", &pytorch::gpu::is_built);
  module.def("is_plain", &pytorch::is_plain);
  module.def("kernel_settings", [] { return to_bytes(pytorch::kernel_settings()); });
  module.def("signature", [](const Tensors& tensors) -> nb::object {
    const auto key = pytorch::signature(tensors);
    return key ? nb::object(to_bytes(*key)) : nb::none();
  });
  nb::class_<CapturedTensors>(module, "CapturedTensors")
      .def(nb::init<Tensors>())
      .def("are_unchanged", &CapturedTensors::are_unchanged)
      .def("overlaps", [](const CapturedTensors& self, const Tensors& inputs) {
        return self.overlaps(inputs);
      });
  static const std::array<PyType_Slot, 3> kCollected{
      {{Py_tp_traverse, reinterpret_cast<void*>(&Watch::traverse)},
       {Py_tp_clear, reinterpret_cast<void*>(&Watch::clear)},
       {0, nullptr}}};
  nb::class_<Watch>(module, "Watch", nb::type_slots(kCollected.data()))
      .def(nb::init<>())
      .def("add", &Watch::add)
      .def("add_key", &Watch::add_key)
      .def("holds", &Watch::holds)
      .def("drop_changed", &Watch::drop_changed);
}

void set_grads(const TensorList& owners, const TensorList& values,
               const std::vector<int>& choices) {
  constexpr int kClear = -1;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    if (choices[i] < kClear) continue;
    owners.tensors.at(i).mutable_grad() =
        choices[i] == kClear ? at::Tensor() : values.tensors.at(choices[i]);
  }
}

void bind_tensor_list(nb::module_& module) {
  nb::class_<TensorList>(module, "TensorList")
      .def(nb::init<Tensors>())
      .def("joined",
           [](TensorList self, const Tensors& more) {
             self.tensors.insert(self.tensors.end(), more.begin(), more.end());
             return self;
           })
      .def("first",
           [](const TensorList& self, std::size_t count) {
             const auto part = std::span(self.tensors).first(std::min(count, self.tensors.size()));
             return Tensors(part.begin(), part.end());
           })
      .def("have_grads",
           [](const TensorList& self) {
             std::string flags;
             for (const at::Tensor& owner : self.tensors)
               flags += owner.grad().defined() ? '1' : '0';
             return to_bytes(flags);
           })
      .def("grads",
           [](const TensorList& self) {
             Tensors grads;
             for (const at::Tensor& owner : self.tensors) {
               if (owner.grad().defined()) grads.push_back(owner.grad());
             }
             return grads;
           })
      .def("set_grads", &set_grads)
      .def("version_sum",
           [](const TensorList& self) {
             std::int64_t sum = 0;
             for (const at::Tensor& tensor : self.tensors) {
               if (!tensor.is_inference()) sum += tensor._version();
             }
             return sum;
           })
      .def("bump_versions", [](const TensorList& self) {
        for (const at::Tensor& tensor : self.tensors) {
          if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
        }
      });
}

nb::dict describe(TensorProgram& program) {
  PlanSummary plan;
  std::optional<JobResult> last;
  {
    const nb::gil_scoped_release released;
    plan = program.plan();
    last = program.last_result();
  }
  std::vector<std::size_t> depths;
  std::size_t longest = 0;
  for (const PlannedTask& task : plan.tasks) {
    std::size_t depth = 0;
    for (const TaskId parent : task.depends_on) depth = std::max(depth, depths[index_of(parent)]);
    longest = std::max(longest, depths.emplace_back(depth + 1));
  }
  nb::dict facts;
  facts["operators"] = plan.tasks.size();
  facts["longest_path"] = longest;
  facts["streams"] = plan.streams;
  facts["waits"] = plan.waits;
  facts["temporary_bytes"] = plan.peak_bytes;
  if (last) {
    facts["mode"] = std::string(to_string(last->mode));
    facts["settled"] = last->settled;
    facts["elapsed_us"] = last->elapsed.count();
    facts["warnings"] = last->warnings;
  }
  return facts;
}

void bind_programs(nb::module_& module) {
  const nb::call_guard<nb::gil_scoped_release> unlocked;
  nb::class_<Engine>(module, "Engine")
      .def("__init__",
           [](Engine* self, const std::string& device) {
             // Each program keeps its own plan, and no two can share one.
             const LauncherOptions options{.device = device, .max_cached_plans = 0};
             new (self) Engine{std::make_shared<Launcher>(options), c10::Device(device)};
           })
      .def_prop_ro("device_bytes",
                   [](Engine& self) { return self.launcher->status().device_bytes; })
      .def_prop_ro("jobs_open", [](Engine& self) { return self.launcher->status().jobs_open; });
  nb::class_<Unlocked<Flight>>(module, "Flight")
      .def(
          "finish", [](Unlocked<Flight>& self) { return TensorList{self.object->finish()}; },
          unlocked)
      .def("frames", [](Unlocked<Flight>& self) { return self.object->frames(); });
  using Program = Unlocked<TensorProgram>;
  nb::class_<Program>(module, "Program")
      .def("__init__",
           [](Program* self, const Engine& engine, nb::handle trace, const std::string& mode) {
             new (self) Program(std::make_unique<TensorProgram>(engine.launcher, engine.device,
                                                                to_trace(trace), parse_mode(mode)));
           })
      .def("start",
           [](Program& self, Tensors inputs, bool in_background) {
             const nb::gil_scoped_release released;
             return Unlocked(self.object->start(std::move(inputs), in_background));
           })
      .def("describe", [](Program& self) { return describe(*self.object); });
}

void bind_recording(nb::module_& module) {
  module.def("observe", [](int device, const nb::callable& work) {
    nb::object result;
    const auto seen =
        pytorch::gpu::observe(static_cast<c10::DeviceIndex>(device), [&] { result = work(); });
    return nb::make_tuple(result, seen.allocations, seen.uses_blas);
  });
  nb::class_<Cut>(module, "Cut")
      .def("__init__",
           [](Cut* self, const at::Tensor& tensor) {
             const auto& node = tensor.grad_fn();
             if (!node) throw nb::value_error("a leaf has no history to cut");
             const torch::autograd::edge_list none(node->num_outputs());
             new (self) Cut{node, std::exchange(node->next_edges(), none)};
           })
      .def("undo", [](Cut& self) { self.node->next_edges() = self.edges; });
}

}  // namespace
}  // namespace launcher::python

NB_MODULE(_native, module) {
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(launcher::python::translate);
  launcher::python::bind_guards(module);
  launcher::python::bind_tensor_list(module);
  launcher::python::bind_programs(module);
  launcher::python::bind_recording(module);
}
