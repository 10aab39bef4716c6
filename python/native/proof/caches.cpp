#include "proof/caches.hpp"

#include <utility>

#include "cpython/entries.hpp"

namespace launcher::python {
namespace {

thread_local HitsOnly* innermost = nullptr;

PyObject* on_miss(PyObject* function, PyObject* const* args, std::size_t flags, PyObject* names) {
  if (innermost == nullptr) return call_unhooked(function, args, flags, names);
  innermost->has_missed = true;
  PyErr_SetNone(PyExc_LookupError);
  return nullptr;
}

}  // namespace

bool watch_misses(PyObject* function) {
  if (!PyFunction_Check(function)) return false;
  set_entry(function, on_miss);
  return PyVectorcall_Function(function) == on_miss;
}

HitsOnly::HitsOnly() noexcept : outer_(std::exchange(innermost, this)) {}
HitsOnly::~HitsOnly() { innermost = outer_; }

}  // namespace launcher::python
