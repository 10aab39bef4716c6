// Takes over the calls of single Python functions, through CPython's internals.
#pragma once

#include <Python.h>

#include <cstddef>

namespace launcher::python {

/// Has calls of a Python function go to `entry`. Python 3.11 ignores that in its own calls, unless
/// honour_entries() has been given true more often than false.
void set_entry(PyObject* function, vectorcallfunc entry);
void honour_entries(bool is_on);
PyObject* call_unhooked(PyObject* function, PyObject* const* args, std::size_t flags,
                        PyObject* names);
/// Whether frames go to another evaluator than Python's, such as Dynamo's.
bool has_foreign_evaluator();

}  // namespace launcher::python
