#include "cpython/frames.hpp"

#include <vector>

#include "cpython/internal.hpp"

namespace launcher::python {
namespace {

#if PY_VERSION_HEX < 0x030E0000

template <typename Object>
PyObject* object_in(Object* slot) {
  return reinterpret_cast<PyObject*>(slot);
}

std::span<PyObject* const> slots_of(RunningFrame* frame, int first, int count) {
  return {frame->localsplus + first, static_cast<std::size_t>(count)};
}

#else

// The lowest bit says whether the reference is counted. With the next one too, it is an integer.
PyObject* object_in(_PyStackRef slot) {
  // NOLINTNEXTLINE(*-no-int-to-ptr)
  return (slot.bits & 3U) == 3U ? nullptr : reinterpret_cast<PyObject*>(slot.bits & ~3UL);
}

std::span<PyObject* const> slots_of(RunningFrame* frame, int first, int count) {
  thread_local std::vector<PyObject*> objects;
  objects.resize(code_of(frame)->co_framesize);
  for (int i = first; i < first + count; ++i) objects[i] = object_in(frame->localsplus[i]);
  return std::span(objects).subspan(first, count);
}

#endif

RunningFrame*& top_of(PyThreadState* thread) {
#if PY_VERSION_HEX < 0x030D0000
  return thread->cframe->current_frame;
#else
  return thread->current_frame;
#endif
}

bool is_wrappers(RunningFrame* frame) {
  // From 3.12 on, a frame with no code of its own marks each entry from native code.
  if (frame->owner > FRAME_OWNED_BY_FRAME_OBJECT) return true;
  static PyObject* const kKey = PyUnicode_InternFromString("__package__");
  PyObject* package = PyDict_GetItem(globals_of(frame), kKey);
  return package != nullptr && PyUnicode_Check(package) &&
         PyUnicode_CompareWithASCIIString(package, "launcher.torch.calls") == 0;
}

}  // namespace

RunningFrame* running_frame(PyFrameObject* frame) { return frame->f_frame; }
RunningFrame* current_frame(PyThreadState* thread) { return top_of(thread); }

PyObject* call_as_caller(PyObject* function, PyObject* args, PyObject* keywords) {
  PyThreadState* thread = PyThreadState_Get();
  RunningFrame* const own = top_of(thread);
  RunningFrame* caller = own;
  while (caller != nullptr && is_wrappers(caller)) caller = caller->previous;
  // The `profile` module requires each frame's caller to be the one that it has seen start.
  if (caller != nullptr && thread->c_profilefunc == nullptr) top_of(thread) = caller;
  PyObject* result = PyObject_Call(function, args, keywords);
  top_of(thread) = own;
  return result;
}

std::size_t position_of(RunningFrame* frame) {
#if PY_VERSION_HEX < 0x030D0000
  const void* instruction = frame->prev_instr;
#else
  const void* instruction = frame->instr_ptr;
#endif
  return (static_cast<const char*>(instruction) - code_of(frame)->co_code_adaptive) / 2;
}

PyCodeObject* code_of(RunningFrame* frame) {
#if PY_VERSION_HEX < 0x030D0000
  return frame->f_code;
#else
  return reinterpret_cast<PyCodeObject*>(object_in(frame->f_executable));
#endif
}

PyObject* function_of(RunningFrame* frame) {
#if PY_VERSION_HEX < 0x030C0000
  return object_in(frame->f_func);
#else
  return object_in(frame->f_funcobj);
#endif
}

PyObject* globals_of(RunningFrame* frame) { return frame->f_globals; }
PyObject* builtins_of(RunningFrame* frame) { return frame->f_builtins; }

PyObject* variable_of(RunningFrame* frame, int position) {
  return object_in(frame->localsplus[position]);
}

PyObject* argument_of(RunningFrame* frame, int position) {
  if (position >= code_of(frame)->co_argcount) return nullptr;
  PyObject* value = variable_of(frame, position);
  return value != nullptr && PyCell_Check(value) ? PyCell_GET(value) : value;
}

PyObject* first_argument_of(RunningFrame* frame) {
  const PyCodeObject* code = code_of(frame);
  if (code->co_argcount != 0 || (code->co_flags & CO_VARARGS) == 0) return argument_of(frame, 0);
  PyObject* rest = variable_of(frame, code->co_kwonlyargcount);
  if (rest != nullptr && PyCell_Check(rest)) rest = PyCell_GET(rest);
  return rest != nullptr && PyTuple_Check(rest) && PyTuple_GET_SIZE(rest) != 0
             ? PyTuple_GET_ITEM(rest, 0)
             : nullptr;
}

std::span<PyObject* const> arguments_of(RunningFrame* frame) {
  return slots_of(frame, 0, code_of(frame)->co_nlocalsplus);
}

std::span<PyObject* const> stack_of(RunningFrame* frame, int depth) {
  const int first = code_of(frame)->co_nlocalsplus;
#if PY_VERSION_HEX < 0x030C0000
  depth = frame->stacktop - first;
#endif
  return slots_of(frame, first, depth);
}

}  // namespace launcher::python
