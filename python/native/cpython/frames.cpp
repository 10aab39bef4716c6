#include "cpython/frames.hpp"

#include <unordered_map>
#include <unordered_set>
#include <vector>

// NOLINTNEXTLINE(*-identifier-naming, *-reserved-*)
#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe_structs.h>
#endif
#undef Py_BUILD_CORE

namespace launcher::python {
namespace {

namespace nb = nanobind;

thread_local Py_tracefunc tracer = nullptr;

#if PY_VERSION_HEX < 0x030E0000

template <typename Object>
PyObject* object_in(Object* slot) {
  return reinterpret_cast<PyObject*>(slot);
}

std::span<PyObject* const> slots_of(PyFrameObject* frame, int first, int count) {
  return {frame->f_frame->localsplus + first, static_cast<std::size_t>(count)};
}

#else

// The lowest bit says whether the reference is counted. With the next one too, it is an integer.
PyObject* object_in(_PyStackRef slot) {
  // NOLINTNEXTLINE(*-no-int-to-ptr)
  return (slot.bits & 3U) == 3U ? nullptr : reinterpret_cast<PyObject*>(slot.bits & ~3UL);
}

std::span<PyObject* const> slots_of(PyFrameObject* frame, int first, int count) {
  thread_local std::vector<PyObject*> objects;
  objects.resize(code_of(frame)->co_framesize);
  for (int i = first; i < first + count; ++i) objects[i] = object_in(frame->f_frame->localsplus[i]);
  return std::span(objects).subspan(first, count);
}

#endif

#if PY_VERSION_HEX >= 0x030D0000

// Any thread that runs a function switches its instructions off for the trace functions of all
// threads. So they are asked for under a tool's number of our own. All of it is under the GIL.
class Monitor {
 public:
  static Monitor& get() {
    static Monitor& monitor = *new Monitor;
    return monitor;
  }

  [[nodiscard]] bool has_tool() const noexcept { return tool_ != 0; }

  void add(PyObject* code) {
    if (of_this_thread().contains(code)) return;
    if (!users_.contains(code))
      monitoring_.attr("set_local_events")(tool_, nb::handle(code), event_);
    ++users_[code];
    of_this_thread().insert(Py_NewRef(code));
  }

  void clear() {
    for (PyObject* code : std::exchange(of_this_thread(), {})) {
      const nb::object held = nb::steal(code);
      if (--users_[code] != 0) continue;
      users_.erase(code);
      monitoring_.attr("set_local_events")(tool_, held, 0);
    }
  }

 private:
  Monitor() {
    static PyMethodDef method{"on_instruction", on_instruction, METH_VARARGS, nullptr};
    for (const int tool : {4, 3}) {  // The others are set aside for debuggers and profilers.
      if (has_tool() || !monitoring_.attr("get_tool")(tool).is_none()) continue;
      monitoring_.attr("use_tool_id")(tool, "launcher");
      monitoring_.attr("register_callback")(tool, event_,
                                            nb::steal(PyCFunction_New(&method, nullptr)));
      tool_ = tool;
    }
  }

  static PyObject* on_instruction(PyObject* /*module*/, PyObject* /*code_and_offset*/) {
    if (tracer != nullptr && PyThreadState_Get()->c_tracefunc == tracer &&
        tracer(nullptr, PyEval_GetFrame(), PyTrace_OPCODE, Py_None) != 0) {
      return nullptr;
    }
    Py_RETURN_NONE;
  }

  static std::unordered_set<PyObject*>& of_this_thread() {
    thread_local std::unordered_set<PyObject*> codes;
    return codes;
  }

  nb::object monitoring_ = nb::module_::import_("sys").attr("monitoring");
  nb::object event_ = monitoring_.attr("events").attr("INSTRUCTION");
  int tool_ = 0;
  std::unordered_map<PyObject*, int> users_;
};

#endif

}  // namespace

PyCodeObject* code_of(PyFrameObject* frame) {
#if PY_VERSION_HEX < 0x030D0000
  return frame->f_frame->f_code;
#else
  return reinterpret_cast<PyCodeObject*>(object_in(frame->f_frame->f_executable));
#endif
}

PyObject* function_of(PyFrameObject* frame) {
#if PY_VERSION_HEX < 0x030C0000
  return object_in(frame->f_frame->f_func);
#else
  return object_in(frame->f_frame->f_funcobj);
#endif
}

PyObject* globals_of(PyFrameObject* frame) { return frame->f_frame->f_globals; }
PyObject* builtins_of(PyFrameObject* frame) { return frame->f_frame->f_builtins; }

PyObject* variable_of(PyFrameObject* frame, int position) {
  return object_in(frame->f_frame->localsplus[position]);
}

PyObject* argument_of(PyFrameObject* frame, int position) {
  if (position >= code_of(frame)->co_argcount) return nullptr;
  PyObject* value = variable_of(frame, position);
  return value != nullptr && PyCell_Check(value) ? PyCell_GET(value) : value;
}

PyObject* first_argument_of(PyFrameObject* frame) {
  const PyCodeObject* code = code_of(frame);
  if (code->co_argcount != 0 || (code->co_flags & CO_VARARGS) == 0) return argument_of(frame, 0);
  PyObject* rest = variable_of(frame, code->co_kwonlyargcount);
  if (rest != nullptr && PyCell_Check(rest)) rest = PyCell_GET(rest);
  return rest != nullptr && PyTuple_Check(rest) && PyTuple_GET_SIZE(rest) != 0
             ? PyTuple_GET_ITEM(rest, 0)
             : nullptr;
}

std::span<PyObject* const> arguments_of(PyFrameObject* frame) {
  return slots_of(frame, 0, code_of(frame)->co_nlocalsplus);
}

std::span<PyObject* const> stack_of(PyFrameObject* frame, int depth) {
  const int first = code_of(frame)->co_nlocalsplus;
#if PY_VERSION_HEX < 0x030C0000
  depth = frame->f_frame->stacktop - first;
#endif
  return slots_of(frame, first, depth);
}

bool start_tracing(Py_tracefunc function) {
  PyFrameObject* frame = PyEval_GetFrame();
  if (PyThreadState_Get()->c_tracefunc != nullptr || frame == nullptr) return false;
#if PY_VERSION_HEX < 0x030D0000
  // Python 3.12 reports instructions only if some frame has been asked for them this way.
  for (const bool is_on : {true, false}) {
    nb::handle(reinterpret_cast<PyObject*>(frame)).attr("f_trace_opcodes") = is_on;
  }
#else
  if (!Monitor::get().has_tool()) return false;
#endif
  tracer = function;
  PyEval_SetTrace(function, nullptr);
  return true;
}

void trace_instructions(PyFrameObject* frame, bool is_on) {
  frame->f_trace_lines = 0;
#if PY_VERSION_HEX < 0x030D0000
  frame->f_trace_opcodes = is_on ? 1 : 0;
#else
  if (is_on) Monitor::get().add(reinterpret_cast<PyObject*>(code_of(frame)));
#endif
}

void stop_tracing() {
  const nb::error_scope pending;
  if (PyThreadState_Get()->c_tracefunc == std::exchange(tracer, nullptr))
    PyEval_SetTrace(nullptr, nullptr);
#if PY_VERSION_HEX >= 0x030D0000
  Monitor::get().clear();
#endif
}

}  // namespace launcher::python
