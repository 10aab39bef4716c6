// launcher.torch._native. Its stub file documents it.
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <torch/csrc/Exceptions.h>

#include "bindings/gates.hpp"
#include "bindings/hooks.hpp"
#include "bindings/live.hpp"
#include "bindings/substitutes.hpp"
#include "bindings/tensor_caster.hpp"
#include "bindings/torch_recordings.hpp"
#include "proof/follower.hpp"
#include "torch/intercept/bystanders.hpp"
#include "torch/run/engines.hpp"

namespace launcher::python {
namespace {

using pytorch::Tensors;

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const c10::Error&) {
    raise_in_python();
  } catch (const python_error&) {
    raise_in_python();
  }
}

void without_gil(c10::function_ref<void()> work) {
  std::optional<nb::gil_scoped_release> released;
  if (PyGILState_Check() != 0) released.emplace();
  work();
}

nb::object signature(const nb::list& objects) {
  const pytorch::Pause pause("a replayed call");
  auto key = pytorch::signature(nb::cast<Tensors>(objects));
  if (!key) return nb::none();
  for (const nb::handle tensor : objects) {
    const PyTypeObject* type = Py_TYPE(tensor.ptr());
    key->append(reinterpret_cast<const char*>(&type), sizeof(void*));
    PyObject* own = attributes_of(tensor.ptr());
    key->push_back(own != nullptr ? '1' : '0');
    if (own == nullptr) continue;
    std::size_t names = 0;
    for (const auto& [name, value] : nb::borrow<nb::dict>(own)) names += nb::hash(name);
    key->append(reinterpret_cast<const char*>(&names), sizeof names);
  }
  return nb::bytes(key->data(), key->size());
}

void bind_proof(nb::module_& module) {
  const nb::exception<pytorch::Refusal> refusal(module, "Refusal");
  module.def("signature", &signature);
  module.attr("LEAST_OPERATORS") = Census::kLeastOperators;
  module.def("native_base", [](const nb::type_object& kind) {
    return nb::borrow(
        reinterpret_cast<PyObject*>(native_base(reinterpret_cast<PyTypeObject*>(kind.ptr()))));
  });
  static const std::array<PyType_Slot, 3> kCollected{
      {{Py_tp_traverse, reinterpret_cast<void*>(&Watch::traverse)},
       {Py_tp_clear, reinterpret_cast<void*>(&Watch::clear)},
       {0, nullptr}}};
  nb::class_<Watch>(module, "Watch", nb::type_slots(kCollected.data()))
      .def(nb::init<nb::object>())
      .def("holds", &Watch::holds)
      .def("changes", &Watch::changes);
  nb::class_<Follower>(module, "Follower")
      .def(nb::init<nb::handle, nb::object, nb::handle, nb::handle, nb::handle, nb::handle>())
      .def("old_ids", &Follower::old_ids)
      .def("is_old",
           [](const Follower& self, nb::handle object) { return self.is_old(object.ptr()); })
      .def("origins", &Follower::origins)
      .def("read_numbers", &Follower::read_numbers)
      .def_ro("preludes", &Follower::preludes)
      .def_ro("inner_calls", &Follower::inner_calls)
      .def_prop_ro("were_written",
                   [](const Follower& self) { return self.mutables().were_written(); })
      .def_prop_ro("misused", [](const Follower& self) { return self.mutables().misused; })
      .def_prop_ro("refusal", [](Follower& self) { return self.take().refusal(); })
      .def_prop_ro("refused_at", &Follower::refused_at);
}

void bind_engines(nb::module_& module) {
  module.def("device_bytes", [](const std::string& device) {
    return pytorch::engine(c10::Device(device)).status().device_bytes;
  });
  module.def("has_open_jobs", [] {
    return !pytorch::Lane::get().is_forked() &&
           std::ranges::any_of(pytorch::engines(),
                               [](Launcher* it) { return it->status().jobs_open != 0; });
  });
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

}  // namespace
}  // namespace launcher::python

NB_MODULE(_native, module) {
  using namespace launcher;  // NOLINT(google-build-using-namespace)
  nanobind::set_leak_warnings(false);
  nanobind::register_exception_translator(python::translate);
  pytorch::Lane::set_unlocker(python::without_gil);
  pytorch::install_bystander_hook([] { return PyGILState_GetThisThreadState() != nullptr; });
  pytorch::install_interceptor();
  python::bind_gates(module);
  python::bind_proof(module);
  python::bind_recordings(module);
  python::bind_live(module);
  python::bind_hooks(module);
  python::bind_substitutes(module);
  python::bind_engines(module);
}
