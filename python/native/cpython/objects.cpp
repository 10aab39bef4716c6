#include "cpython/objects.hpp"

#include <unordered_map>

namespace launcher::python {

namespace nb = nanobind;

unsigned assign_version(PyTypeObject* type) {
  static PyObject* const kAnyName = PyUnicode_InternFromString("__init__");
  find_in_class(type, kAnyName);
  return type->tp_version_tag;
}

PyObject* find_in_class(PyTypeObject* type, PyObject* name) { return _PyType_Lookup(type, name); }

PyObject** dict_slot(PyObject* object) {
  PyObject** slot = _PyObject_GetDictPtr(object);
  if (slot != nullptr && *slot == nullptr) *slot = PyDict_New();
  return slot;
}

PyObject* attributes_of(PyObject* object) {
  PyObject** slot = _PyObject_GetDictPtr(object);
  return slot != nullptr && *slot != nullptr && PyDict_GET_SIZE(*slot) != 0 ? *slot : nullptr;
}

PyTypeObject* native_base(PyTypeObject* type) {
  // Every class statement makes a type with this way of traversing its instances.
  static const auto kOfPython = [] {
    const nb::object made =
        nb::handle(reinterpret_cast<PyObject*>(&PyType_Type))("_", nb::tuple(), nb::dict());
    return reinterpret_cast<PyTypeObject*>(made.ptr())->tp_traverse;
  }();
  while (type->tp_traverse == kOfPython && type->tp_base != nullptr) type = type->tp_base;
  return type;
}

#if PY_VERSION_HEX < 0x030D0000

PyObject* referent_of(PyObject* reference) { return PyWeakref_GetObject(reference); }

const std::uint64_t* version_of_dict(PyObject* dict) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  return &reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
#pragma GCC diagnostic pop
}

#else

PyObject* referent_of(PyObject* reference) {
  PyObject* referent = nullptr;
  return PyWeakref_GetRef(reference, &referent) == 1 ? nb::steal(referent).ptr() : Py_None;
}

const std::uint64_t* version_of_dict(PyObject* dict) {
  static auto& versions = *new std::unordered_map<PyObject*, std::uint64_t>;  // Under the GIL.
  static const int kWatcher = [] {
    const int watcher =
        PyDict_AddWatcher([](PyDict_WatchEvent event, PyObject* changed, PyObject*, PyObject*) {
          if (event == PyDict_EVENT_DEALLOCATED) {
            versions.erase(changed);
          } else if (const auto found = versions.find(changed); found != versions.end()) {
            ++found->second;
          }
          return 0;
        });
    PyErr_Clear();  // Python has room for only a few.
    return watcher;
  }();
  // Python 3.13.0 tells no watcher when an instance's attribute is set.
  constexpr unsigned long kFirstToTell = 0x030D0100;
  return kWatcher >= 0 && Py_Version >= kFirstToTell && PyDict_Watch(kWatcher, dict) == 0
             ? &versions[dict]
             : nullptr;
}

#endif

}  // namespace launcher::python
