// Reads CPython's objects, frames and instructions, whose internals differ by version.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <span>
#include <vector>

namespace launcher::python {

/// Whether this version's frames and instructions are known. If not, nothing can be proved.
inline constexpr bool kCanFollowPython = PY_VERSION_HEX < 0x030D0000;

/// Where a number is that changes whenever the dict does; null if there is none.
const std::uint64_t* version_of_dict(PyObject* dict);
/// The class's tp_version_tag, which changes whenever it or a base does; 0 if it has none.
unsigned assign_version(PyTypeObject* type);
/// An attribute of a class or its bases, as it is stored; null if there is none.
PyObject* find_in_class(PyTypeObject* type, PyObject* name);
/// Where the object's __dict__ is, which is made if need be; null if it has no place for one.
PyObject** dict_slot(PyObject* object);
/// Whether the object has any attribute of its own.
bool has_attributes(PyObject* object);
/// The nearest class, of `type` and those that it is built on, that was not written in Python.
PyTypeObject* native_base(PyTypeObject* type);

inline std::span<PyObject* const> items_of_tuple(PyObject* tuple) {
  return {&PyTuple_GET_ITEM(tuple, 0), static_cast<std::size_t>(PyTuple_GET_SIZE(tuple))};
}

/// What an instruction is about to do, as far as it may reach state outside its frame.
struct Action {
  enum class Kind : std::uint8_t {
    kNothing,
    kUnknown,
    kReadsAttribute,   ///< `name` of `object`.
    kReadsFromSuper,   ///< `name` of super(`arguments`...).
    kWritesAttribute,  ///< `name` of `object`.
    kUsesGlobal,       ///< `name`.
    kUsesCell,         ///< `object`.
    kImports,          ///< `name`.
    kMakesFunction,
    kCalls,  ///< `object`, with `arguments`.
  };

  Kind kind = Kind::kNothing;
  bool writes = false;
  PyObject* object = nullptr;
  PyObject* name = nullptr;
  std::span<PyObject* const> arguments;
  /// A tuple that names the last of the arguments, or a dict of further ones; or null.
  PyObject* keywords = nullptr;
  /// The arguments are in an iterable that cannot be looked into.
  bool hides_arguments = false;
  /// It deletes, and so fails unless there is a value.
  bool deletes = false;
};

/// What the next instructions do with the value that one loads.
enum class NextUse : std::uint8_t {
  kAny,
  kIncrement,  ///< They add a constant integer, and store the sum in the same place.
  kAppend,     ///< They call its append().
};

/// What an instruction may learn of the objects on top of the stack.
struct Look {
  enum class Kind : std::uint8_t {
    kNothing,  ///< It only moves them.
    kAttribute,
    kReturn,
    kCall,
    kContents,
  };

  Kind kind = Kind::kNothing;
  std::span<PyObject* const> objects;
};

/// One code object's instructions.
class Code {
 public:
  explicit Code(PyCodeObject* code);

  /// For a trace function that has been told of an instruction of this code.
  [[nodiscard]] Action next_action(PyFrameObject* frame) const;
  [[nodiscard]] NextUse next_use(PyFrameObject* frame) const;
  [[nodiscard]] Look next_look(PyFrameObject* frame) const;
  /// Likewise: what the previous instruction gave.
  [[nodiscard]] PyObject* top_of_stack(PyFrameObject* frame) const;

 private:
  struct Instruction {
    int opcode = 0;
    int argument = 0;
    std::size_t position = 0;
  };

  [[nodiscard]] Instruction decode(std::size_t position) const;
  [[nodiscard]] Instruction after(const Instruction& instruction) const;
  [[nodiscard]] PyObject** stack_end(PyFrameObject* frame) const;
  [[nodiscard]] Action call_action(const Instruction& call, PyObject** end) const;
  void find_depths();

  nanobind::object code_;
  nanobind::object bytes_;
  std::span<const std::uint8_t> units_;
  /// The stack's depth before each instruction, where Python does not say.
  std::vector<int> depths_;
};

PyCodeObject* code_of(PyFrameObject* frame);
PyObject* function_of(PyFrameObject* frame);
PyObject* globals_of(PyFrameObject* frame);
PyObject* builtins_of(PyFrameObject* frame);
/// A frame's argument, by position, as the frame starts; null if it has none.
PyObject* argument_of(PyFrameObject* frame, int position);
/// The same for the first, which may be among its *args.
PyObject* first_argument_of(PyFrameObject* frame);
/// All its variables, as it starts. Some are null.
std::span<PyObject* const> arguments_of(PyFrameObject* frame);
/// Has the trace function told of each of the frame's instructions, or of none, and of no lines.
void trace_instructions(PyFrameObject* frame, bool is_on);
/// Call it before setting a trace function. False if another one is set.
bool prepare_tracing();
bool is_tracing_with(Py_tracefunc function);

inline bool is_atom(PyObject* object) {
  return object == Py_None || PyBool_Check(object) || PyLong_CheckExact(object) ||
         PyFloat_CheckExact(object) || PyUnicode_CheckExact(object);
}

}  // namespace launcher::python
