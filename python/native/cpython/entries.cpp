#include "cpython/entries.hpp"

namespace launcher::python {
namespace {

int entry_users = 0;

_PyFrameEvalFunction evaluator() {
  return _PyInterpreterState_GetEvalFrameFunc(PyInterpreterState_Get());
}

// Under an evaluator each Python call takes native stack, so deep recursion goes on without one.
PyObject* evaluate(PyThreadState* thread, _PyInterpreterFrame* frame, int throws) {
  constexpr int kMostDepth = 500;
  thread_local int depth = 0;
  const bool steps_aside = ++depth > kMostDepth && evaluator() == evaluate;
  if (steps_aside) _PyInterpreterState_SetEvalFrameFunc(thread->interp, _PyEval_EvalFrameDefault);
  PyObject* result = _PyEval_EvalFrameDefault(thread, frame, throws);
  --depth;
  if (steps_aside && entry_users != 0 && evaluator() == _PyEval_EvalFrameDefault)
    _PyInterpreterState_SetEvalFrameFunc(thread->interp, evaluate);
  return result;
}

vectorcallfunc usual_entry = nullptr;

}  // namespace

bool has_foreign_evaluator() {
  return evaluator() != _PyEval_EvalFrameDefault && evaluator() != evaluate;
}

PyObject* call_unhooked(PyObject* function, PyObject* const* args, std::size_t flags,
                        PyObject* names) {
  return usual_entry(function, args, flags, names);
}

void set_entry(PyObject* function, vectorcallfunc entry) {
  auto* object = reinterpret_cast<PyFunctionObject*>(function);
  if (usual_entry == nullptr) usual_entry = object->vectorcall;
  if (object->vectorcall != usual_entry) return;
#if PY_VERSION_HEX < 0x030C0000
  object->vectorcall = entry;
#else
  PyFunction_SetVectorcall(object, entry);
#endif
}

void honour_entries(bool is_on) {
  entry_users += is_on ? 1 : -1;
  if (PY_VERSION_HEX >= 0x030C0000 || has_foreign_evaluator()) return;
  _PyInterpreterState_SetEvalFrameFunc(PyInterpreterState_Get(),
                                       entry_users != 0 ? evaluate : _PyEval_EvalFrameDefault);
}

}  // namespace launcher::python
