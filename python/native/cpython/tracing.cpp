#include "cpython/tracing.hpp"

#include <c10/util/flat_hash_map.h>

#include "cpython/internal.hpp"

namespace launcher::python {
namespace {

namespace nb = nanobind;
using Event = Tracer::Event;

thread_local Tracer* tracer = nullptr;

bool is_traced_already() {
  const PyThreadState* thread = PyThreadState_Get();
  return thread->c_tracefunc != nullptr || thread->tracing != 0;
}

#if PY_VERSION_HEX < 0x030C0000

int on_trace(PyObject* /*none*/, PyFrameObject* frame, int what, PyObject* argument) {
  if (what == PyTrace_LINE) return 0;
  Event event = Event::kException;
  if (what == PyTrace_OPCODE) event = Event::kInstruction;
  if (what == PyTrace_CALL) event = Event::kEntry;
  if (what == PyTrace_RETURN) event = Event::kExit;
  return tracer->on_event(event, frame->f_frame, argument) == Tracer::Reply::kRaise ? -1 : 0;
}

}  // namespace

bool start_tracing(Tracer& wanted) {
  if (is_traced_already()) return false;
  tracer = &wanted;
  PyEval_SetTrace(on_trace, nullptr);
  return true;
}

void trace_instructions(RunningFrame* frame, bool is_on) {
  frame->frame_obj->f_trace_lines = 0;
  frame->frame_obj->f_trace_opcodes = is_on ? 1 : 0;
}

void trace_all_instructions() {}

void stop_tracing() {
  const nb::error_scope pending;
  if (PyThreadState_Get()->c_tracefunc == on_trace) PyEval_SetTrace(nullptr, nullptr);
  tracer = nullptr;
}

#else

// Python's events are for all threads, so this counts who wants each. All of it is under the GIL.
class Monitor {
 public:
  static Monitor& get() {
    static Monitor& monitor = *new Monitor;
    return monitor;
  }

  bool start() {
    if (tool_ == 0 && !take_tool()) return false;
    if (threads_ == 0) monitoring_.attr("set_events")(tool_, frame_events_);
    // The other may have switched off instructions that this one has yet to see.
    if (threads_++ != 0) want_all();
    return true;
  }

  void add(PyObject* code) {
    Wants& own = of_this_thread();
    if (own.codes.count(code) != 0) return;
    if (users_.count(code) == 0) set_local_events_(tool_, nb::handle(code), instruction_event_);
    ++users_[code];
    own.codes.insert(Py_NewRef(code));
  }

  // Asking for a code's instructions anew brings back those that were switched off.
  void want_all() {
    if (std::exchange(of_this_thread().is_all, true) || wanting_all_++ != 0) return;
    for (const auto& [code, count] : users_) {
      for (const int events : {0, instruction_event_})
        set_local_events_(tool_, nb::handle(code), events);
    }
  }

  void stop() {
    const Wants own = std::exchange(of_this_thread(), {});
    wanting_all_ -= own.is_all ? 1 : 0;
    for (PyObject* code : own.codes) {
      const nb::object held = nb::steal(code);
      if (--users_[code] != 0) continue;
      users_.erase(code);
      set_local_events_(tool_, held, 0);
    }
    if (--threads_ == 0) monitoring_.attr("set_events")(tool_, 0);
  }

 private:
  struct Wants {
    ska::flat_hash_set<PyObject*> codes;
    bool is_all = false;
  };

  static Wants& of_this_thread() {
    thread_local Wants wants;
    return wants;
  }

  // The arguments are the code, an offset, and for some events a value.
  template <Event kEvent, bool kGivesValue = false>
  static PyObject* tell(PyObject* /*module*/, PyObject* const* arguments, Py_ssize_t /*count*/) {
    Tracer* own = tracer;
    if (own == nullptr) Py_RETURN_NONE;
    const Tracer::Reply reply = own->on_event(kEvent, current_frame(PyThreadState_Get()),
                                              kGivesValue ? arguments[2] : nullptr);
    if (reply == Tracer::Reply::kRaise) return nullptr;
    const bool disables = reply == Tracer::Reply::kNeverAgain && get().wanting_all_ == 0;
    return Py_NewRef(disables ? get().disable_.ptr() : Py_None);
  }

  template <Event kEvent, bool kGivesValue = false>
  int listen(std::initializer_list<const char*> names) {
    static PyMethodDef method{
        "tell",
        reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(tell<kEvent, kGivesValue>)),
        METH_FASTCALL, nullptr};
    int events = 0;
    for (const char* name : names) {
      const int event = nb::cast<int>(monitoring_.attr("events").attr(name));
      monitoring_.attr("register_callback")(tool_, event,
                                            nb::steal(PyCFunction_New(&method, nullptr)));
      events |= event;
    }
    return events;
  }

  bool take_tool() {
    for (const int tool : {3, 4}) {  // The others are set aside for debuggers and profilers.
      if (monitoring_.attr("get_tool")(tool).is_none()) tool_ = tool;
    }
    if (tool_ == 0) return false;
    monitoring_.attr("use_tool_id")(tool_, "launcher");
    instruction_event_ = listen<Event::kInstruction>({"INSTRUCTION"});
    frame_events_ = listen<Event::kEntry>({"PY_START", "PY_RESUME", "PY_THROW"});
    frame_events_ |= listen<Event::kExit, true>({"PY_RETURN", "PY_YIELD"});
    frame_events_ |= listen<Event::kExit>({"PY_UNWIND"});
    frame_events_ |= listen<Event::kException>({"RAISE"});
    return true;
  }

  nb::object monitoring_ = nb::module_::import_("sys").attr("monitoring");
  nb::object set_local_events_ = monitoring_.attr("set_local_events");
  nb::object disable_ = monitoring_.attr("DISABLE");
  int tool_ = 0;
  int instruction_event_ = 0;
  int frame_events_ = 0;
  int threads_ = 0;
  int wanting_all_ = 0;
  ska::flat_hash_map<PyObject*, int> users_;  // By code.
};

}  // namespace

bool start_tracing(Tracer& wanted) {
  if (is_traced_already() || !Monitor::get().start()) return false;
  tracer = &wanted;
  return true;
}

void trace_instructions(RunningFrame* frame, bool is_on) {
  if (is_on) Monitor::get().add(reinterpret_cast<PyObject*>(code_of(frame)));
}

void trace_all_instructions() { Monitor::get().want_all(); }

void stop_tracing() {
  const nb::error_scope pending;
  tracer = nullptr;
  Monitor::get().stop();
}

#endif

}  // namespace launcher::python
