// launcher.torch._native. Its stub file documents it.
#include <ATen/SequenceNumber.h>
#include <c10/util/ScopeExit.h>
#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <torch/csrc/Exceptions.h>

#include "bindings/gates.hpp"
#include "bindings/tensor_caster.hpp"
#include "bindings/torch_recordings.hpp"
#include "proof/follower.hpp"
#include "torch/calls/backward.hpp"
#include "torch/intercept/bystanders.hpp"
#include "torch/intercept/stretches.hpp"
#include "torch/run/engines.hpp"

namespace launcher::python {
namespace {

using pytorch::Session;
using pytorch::Tensors;

struct Live {
  std::shared_ptr<pytorch::Habits> habits;
};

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

// Calls `work` in this thread's session, which is opened if there is none. Says if that is live.
bool in_session(const Live& live, pytorch::Listener* listener, c10::function_ref<void()> work) {
  std::optional<Session> own;
  const std::uint64_t first_node = at::sequence_number::peek();
  Session& session =
      Session::current() != nullptr ? *Session::current() : own.emplace(*live.habits);
  const bool is_live = session.is_live();
  if (listener == nullptr) {
    work();
  } else {
    session.record_into(listener);
    const auto restore = c10::make_scope_exit([&] { session.record_into(nullptr); });
    work();
  }
  if (!own || !is_live) return is_live;
  torch::PyWarningHandler warnings;
  try {
    session.finish(listener == nullptr);
  } catch (...) {
    warnings.set_in_exception();
    throw;
  }
  if (listener == nullptr || listener->is_refused()) live.habits->last_call = session.tally();
  pytorch::note_live_nodes(live.habits, first_node);
  return true;
}

nb::tuple call(const Live& live, nb::handle function, const nb::tuple& args, const nb::dict& kwargs,
               Follower* follower) {
  nb::object result;
  const auto run = [&] {
    result = nb::steal(PyObject_Call(function.ptr(), args.ptr(), kwargs.ptr()));
    if (!result.is_valid()) throw nb::python_error();
  };
  const bool is_live = follower == nullptr
                           ? in_session(live, nullptr, run)
                           : in_session(live, &follower->take(), [&] { follower->follow(run); });
  return nb::make_tuple(result, is_live);
}

nb::dict describe(const pytorch::Tally& tally) {
  nb::dict barriers;
  for (const auto& [cause, count] : tally.barriers)
    barriers[nb::str(cause.data(), cause.size())] = count;
  nb::dict facts;
  facts["deferred"] = tally.deferred;
  facts["first_sights"] = tally.first_sights;
  facts["in_stretches"] = tally.in_stretches;
  facts["launching_us"] = tally.launching / std::chrono::microseconds(1);
  facts["waiting_us"] = tally.waiting / std::chrono::microseconds(1);
  facts["odd"] = tally.odd;
  facts["barriers"] = barriers;
  return facts;
}

void bind_live(nb::module_& module) {
  module.def("can_intercept", [] { return Session::is_possible() && !is_pool_open(); });
  module.def("is_recording", [] {
    return Session::current() != nullptr && Session::current()->listener() != nullptr;
  });
  nb::class_<Live>(module, "Live")
      .def("__init__",
           [](Live* self, const std::string& mode, const std::string& fusion, bool may_give_up) {
             new (self) Live{std::make_shared<pytorch::Habits>(parse_mode(mode),
                                                               parse_fusion(fusion), may_give_up)};
           })
      .def("call", &call, nb::arg(), nb::arg(), nb::arg(), nb::arg().none())
      .def("conclude",
           [](const Live& self, Follower& follower, const Tensors& outputs) {
             std::shared_ptr<pytorch::Recording> recording;
             in_session(self, &follower.take(),
                        [&] { recording = follower.take().conclude(outputs); });
             return recording;
           })
      .def("is_worth_a_call", [](const Live& self) { return self.habits->is_worth_a_call(); })
      .def_prop_ro("has_given_up", [](const Live& self) { return self.habits->has_given_up(); })
      .def_prop_ro("last_call", [](const Live& self) { return describe(self.habits->last_call); })
      .def_prop_ro("last_backward",
                   [](const Live& self) { return describe(self.habits->last_backward); });
}

nb::object signature(const nb::list& objects) {
  const pytorch::Pause pause("a replayed call");
  auto key = pytorch::signature(nb::cast<Tensors>(objects));
  if (!key) return nb::none();
  for (const nb::handle tensor : objects) {
    const PyTypeObject* type = Py_TYPE(tensor.ptr());
    key->append(reinterpret_cast<const char*>(&type), sizeof(void*));
    key->push_back(has_attributes(tensor.ptr()) ? '1' : '0');
  }
  return nb::bytes(key->data(), key->size());
}

void bind_proof(nb::module_& module) {
  const nb::exception<pytorch::Refusal> refusal(module, "Refusal");
  module.def("signature", &signature);
  module.def("native_base", [](const nb::type_object& kind) {
    return nb::borrow(
        reinterpret_cast<PyObject*>(native_base(reinterpret_cast<PyTypeObject*>(kind.ptr()))));
  });
  static const std::array<PyType_Slot, 3> kCollected{
      {{Py_tp_traverse, reinterpret_cast<void*>(&Watch::traverse)},
       {Py_tp_clear, reinterpret_cast<void*>(&Watch::clear)},
       {0, nullptr}}};
  nb::class_<Watch>(module, "Watch", nb::type_slots(kCollected.data()))
      .def(nb::init<>())
      .def("holds", &Watch::holds);
  nb::class_<Follower>(module, "Follower")
      .def(nb::init<nb::handle, nb::object, nb::handle, nb::handle>())
      .def("old_ids", &Follower::old_ids)
      .def("is_old",
           [](const Follower& self, nb::handle object) { return self.is_old(object.ptr()); })
      .def("origins", &Follower::origins)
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
  python::bind_engines(module);
}
