// Reads CPython's objects, whose internals differ by version.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <span>

namespace launcher::python {

/// Where a number is that changes whenever the dict does; null if there is none. It lasts as long
/// as the dict.
const std::uint64_t* version_of_dict(PyObject* dict);
/// The class's tp_version_tag, which changes whenever it or a base does; 0 if it has none.
unsigned assign_version(PyTypeObject* type);
/// An attribute of a class or its bases, as it is stored; null if there is none.
PyObject* find_in_class(PyTypeObject* type, PyObject* name);
/// Where the object's __dict__ is, which is made if need be; null if it has no place for one.
PyObject** dict_slot(PyObject* object);
/// The object's __dict__, borrowed; null if it has no attribute of its own.
PyObject* attributes_of(PyObject* object);
/// The nearest class, of `type` and those that it is built on, that was not written in Python.
PyTypeObject* native_base(PyTypeObject* type);
/// What a weak reference refers to, borrowed; None if that is gone.
PyObject* referent_of(PyObject* reference);

inline std::span<PyObject* const> items_of_tuple(PyObject* tuple) {
  return {reinterpret_cast<PyTupleObject*>(tuple)->ob_item,
          static_cast<std::size_t>(PyTuple_GET_SIZE(tuple))};
}

inline bool is_atom(PyObject* object) {
  return object == Py_None || PyBool_Check(object) || PyLong_CheckExact(object) ||
         PyFloat_CheckExact(object) || PyUnicode_CheckExact(object);
}

}  // namespace launcher::python
