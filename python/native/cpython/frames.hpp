// Reads and traces CPython's frames, whose internals differ by version.
#pragma once

#include "cpython/objects.hpp"

namespace launcher::python {

PyCodeObject* code_of(PyFrameObject* frame);
PyObject* function_of(PyFrameObject* frame);
PyObject* globals_of(PyFrameObject* frame);
PyObject* builtins_of(PyFrameObject* frame);
/// One of its variables, or the cell that holds it; null if it is unset.
PyObject* variable_of(PyFrameObject* frame, int position);
/// A frame's argument, by position, as the frame starts; null if it has none.
PyObject* argument_of(PyFrameObject* frame, int position);
/// The same for the first, which may be among its *args.
PyObject* first_argument_of(PyFrameObject* frame);
/// All its variables, as it starts. Some are null. The span lasts until the frame goes on.
std::span<PyObject* const> arguments_of(PyFrameObject* frame);
/// Likewise for its stack, which holds `depth` values. Python 3.11 knows that itself.
std::span<PyObject* const> stack_of(PyFrameObject* frame, int depth);

/// Makes `function` this thread's trace function. False if a debugger or such is in the way.
bool start_tracing(Py_tracefunc function);
/// Has it told of each of the frame's instructions, and of no lines. With false it may still be
/// told of some.
void trace_instructions(PyFrameObject* frame, bool is_on);
/// It leaves any trace function that has been set since.
void stop_tracing();

}  // namespace launcher::python
