// Reads CPython's instructions, which differ by version.
#pragma once

#include <memory>
#include <vector>

#include "cpython/frames.hpp"

namespace launcher::python {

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
    kMatchesKind,  ///< It asks whether an object is a sequence, or a mapping.
    kCalls,        ///< `object`, with `arguments`.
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
  /// The same, from among those that were asked for lately.
  static std::shared_ptr<const Code> of(PyCodeObject* code);

  /// Whether the frame's instruction only moves values that it has, and takes no call's result.
  [[nodiscard]] bool is_at_a_move(RunningFrame* frame) const {
    return is_move_[position_of(frame)];
  }
  /// Whether it takes no call's result, and does not leave the frame.
  [[nodiscard]] bool may_go_unseen(RunningFrame* frame) const {
    return may_go_unseen_[position_of(frame)];
  }
  /// Whether it is only ever reached from the instruction at `previous`.
  [[nodiscard]] bool follows(RunningFrame* frame, std::size_t previous) const;
  /// For a tracer that has been told of an instruction of this code.
  [[nodiscard]] Action next_action(RunningFrame* frame) const;
  [[nodiscard]] NextUse next_use(RunningFrame* frame) const;
  [[nodiscard]] Look next_look(RunningFrame* frame) const;
  /// Likewise: what the previous instruction gave.
  [[nodiscard]] PyObject* top_of_stack(RunningFrame* frame) const;

 private:
  using Objects = std::span<PyObject* const>;
  struct Instruction {
    int opcode = 0;
    int argument = 0;
    std::size_t position = 0;
  };

  [[nodiscard]] Instruction decode(std::size_t position) const;
  [[nodiscard]] Instruction after(const Instruction& instruction) const;
  [[nodiscard]] Instruction current(RunningFrame* frame) const;
  [[nodiscard]] Objects stack(RunningFrame* frame) const;
  [[nodiscard]] PyObject* constant(int index) const;
  [[nodiscard]] bool loads_integer(const Instruction& load) const;
  static Objects operands_of_call(const Instruction& call, Objects stack);
  [[nodiscard]] Action call_action(const Instruction& call, Objects operands) const;
  void find_depths();
  void find_moves();

  nanobind::object code_;
  nanobind::object bytes_;
  std::span<const std::uint8_t> units_;
  /// The stack's depth before each instruction, where Python does not say.
  std::vector<int> depths_;
  std::vector<bool> is_move_;
  std::vector<bool> may_go_unseen_;
  std::vector<bool> is_jumped_to_;
};

}  // namespace launcher::python
