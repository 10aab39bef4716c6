// launcher.torch._native. Its stub file documents it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "bindings/tensor_caster.hpp"
#include "bindings/torch_autograd.hpp"
#include "bindings/torch_trace.hpp"
#include "bindings/watch.hpp"
#include "torch/guards.hpp"
#include "torch/program.hpp"
#include "torch/sweep.hpp"

namespace launcher::python {
namespace {

namespace nb = nanobind;
using pytorch::CapturedTensors;
using pytorch::Flight;
using pytorch::Results;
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
  nb::class_<pytorch::Anchors>(module, "Anchors")
      .def(nb::init<Tensors>())
      .def("hold", &pytorch::Anchors::hold);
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

void bind_tensor_list(nb::module_& module) {
  nb::class_<TensorList>(module, "TensorList")
      .def(nb::init<Tensors>())
      .def("joined",
           [](TensorList self, const TensorList& more) {
             self.tensors.insert(self.tensors.end(), more.tensors.begin(), more.tensors.end());
             return self;
           })
      .def("all", [](const TensorList& self) { return self.tensors; })
      .def("have_grads",
           [](const TensorList& self) {
             std::string flags;
             for (std::size_t i = 0; i < self.tensors.size(); ++i) {
               pytorch::fetch_ahead(self.tensors, i);
               flags += self.tensors[i].grad().defined() ? '1' : '0';
             }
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
      .def("version_sum",
           [](const TensorList& self) {
             std::int64_t sum = 0;
             for (std::size_t i = 0; i < self.tensors.size(); ++i) {
               pytorch::fetch_ahead(self.tensors, i);
               const at::Tensor& tensor = self.tensors[i];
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
  pytorch::Facts known;
  {
    const nb::gil_scoped_release released;
    known = program.facts();
  }
  const PlanSummary& plan = known.plan;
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
  facts["fused_tasks"] = known.fusion.groups.empty() ? plan.tasks.size() : known.fusion.tasks;
  facts["copied"] = known.copied;
  facts["direct_calls"] = known.direct_calls;
  nb::list trials;
  for (const Trial& trial : known.trials) {
    if (trial.runs != 0)
      trials.append(nb::make_tuple(trial.description, trial.fused, trial.elapsed_us));
  }
  facts["trials"] = trials;
  if (const auto& last = known.last) {
    facts["fused"] = last->fused;
    facts["mode"] = std::string(to_string(last->mode));
    facts["settled"] = last->settled;
    facts["elapsed_us"] = last->elapsed.count();
    facts["warnings"] = last->warnings;
  }
  return facts;
}

std::tuple<std::string, std::string, std::string> explain(TensorProgram& program,
                                                          const Tensors& inputs,
                                                          const nb::callable& restore) {
  const nb::gil_scoped_release released;
  const Explanation found = program.explain(inputs, [&] {
    const nb::gil_scoped_acquire locked;
    restore();
  });
  return {report_text(found), report_json(found), chrome_trace(found.evidence.chosen.timeline)};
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
  nb::class_<Results>(module, "Results")
      .def("first",
           [](Results& self, std::size_t count) {
             Tensors tensors;
             while (tensors.size() < count) tensors.push_back(self.get(tensors.size()));
             return tensors;
           })
      .def("set_grads",
           [](Results& self, const TensorList& owners, const std::vector<int>& choices) {
             self.set_grads(owners.tensors, choices);
           });
  nb::class_<Unlocked<Flight>>(module, "Flight")
      .def(
          "finish", [](Unlocked<Flight>& self) { return self.object->finish(); }, unlocked)
      .def("frames", [](Unlocked<Flight>& self) { return self.object->frames(); });
  using Program = Unlocked<TensorProgram>;
  nb::class_<Program>(module, "Program")
      .def("__init__",
           [](Program* self, const Engine& engine, nb::handle trace, const std::string& mode,
              const std::string& fusion) {
             new (self) Program(std::make_unique<TensorProgram>(engine.launcher, engine.device,
                                                                to_trace(trace), parse_mode(mode),
                                                                parse_fusion(fusion)));
           })
      .def("start",
           [](Program& self, Tensors inputs, bool in_background) {
             const nb::gil_scoped_release released;
             return Unlocked(self.object->start(std::move(inputs), in_background));
           })
      .def("explain",
           [](Program& self, const Tensors& inputs, const nb::callable& restore) {
             return explain(*self.object, inputs, restore);
           })
      .def("describe", [](Program& self) { return describe(*self.object); });
  module.def("save_text", [](const std::filesystem::path& file, const std::string& text) {
    try {
      const nb::gil_scoped_release released;
      save_text(file, text);
    } catch (const Error& error) {
      PyErr_SetString(PyExc_OSError, error.what());
      throw nb::python_error();
    }
  });
}

void bind_recording(nb::module_& module) {
  module.def("observe", [](int device, const nb::callable& work) {
    nb::object result;
    const auto seen =
        pytorch::gpu::observe(static_cast<c10::DeviceIndex>(device), [&] { result = work(); });
    return nb::make_tuple(result, seen.allocations, static_cast<int>(seen.blas));
  });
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
  launcher::python::bind_autograd(module);
}
