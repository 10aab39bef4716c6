// Reads CPython's frames, whose internals differ by version.
#pragma once

#include "cpython/objects.hpp"

namespace launcher::python {

using RunningFrame = _PyInterpreterFrame;

RunningFrame* running_frame(PyFrameObject* frame);
/// The innermost of this thread.
RunningFrame* current_frame(PyThreadState* thread);
/// The instruction that it is at, in units of two bytes.
std::size_t position_of(RunningFrame* frame);
PyCodeObject* code_of(RunningFrame* frame);
PyObject* function_of(RunningFrame* frame);
PyObject* globals_of(RunningFrame* frame);
PyObject* builtins_of(RunningFrame* frame);
/// One of its variables, or the cell that holds it; null if it is unset.
PyObject* variable_of(RunningFrame* frame, int position);
/// A frame's argument, by position, as the frame starts; null if it has none.
PyObject* argument_of(RunningFrame* frame, int position);
/// The same for the first, which may be among its *args.
PyObject* first_argument_of(RunningFrame* frame);
/// All its variables, as it starts. Some are null. The span lasts until the frame goes on.
std::span<PyObject* const> arguments_of(RunningFrame* frame);
/// Likewise for its stack, which holds `depth` values. Python 3.11 knows that itself.
std::span<PyObject* const> stack_of(RunningFrame* frame, int depth);
/// Calls a function as the caller of the wrapper's code would: `stacklevel` and sys._getframe()
/// pass over the innermost frames that are that code's.
PyObject* call_as_caller(PyObject* function, PyObject* args, PyObject* keywords);

}  // namespace launcher::python
