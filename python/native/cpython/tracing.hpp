// Tells of the Python that one thread runs: through sys.monitoring, or before 3.12 a trace
// function.
#pragma once

#include "cpython/frames.hpp"

namespace launcher::python {

/// It is called with the GIL.
class Tracer {
 public:
  enum class Event : std::uint8_t {
    kEntry,        ///< A frame starts or resumes.
    kExit,         ///< It returns or yields the argument, or with null it ends by an exception.
    kException,    ///< One is raised in it, or reaches it.
    kInstruction,  ///< It is about to run one.
  };
  enum class Reply : std::uint8_t {
    kGoOn,
    kNeverAgain,  ///< It needs no more of this instruction, unless it comes to want them all.
    kRaise,       ///< It has set an exception.
  };

  Tracer() = default;
  Tracer(const Tracer&) = delete;
  Tracer& operator=(const Tracer&) = delete;
  virtual ~Tracer() = default;

  virtual Reply on_event(Event event, RunningFrame* frame, PyObject* argument) noexcept = 0;
};

/// For this thread, which has none. False if a debugger or such is in the way.
bool start_tracing(Tracer& wanted);
/// Has it told of the frame's instructions. With false it may still be told of some.
void trace_instructions(RunningFrame* frame, bool is_on);
/// From now until it stops, it is told of those too for which it would reply kNeverAgain.
void trace_all_instructions();
/// It leaves any trace function that has been set since.
void stop_tracing();

}  // namespace launcher::python
