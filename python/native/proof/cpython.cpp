#include "proof/cpython.hpp"

#include <opcode.h>

#include <algorithm>

#if PY_VERSION_HEX < 0x030D0000
// NOLINTNEXTLINE(*-identifier-naming, *-reserved-*)
#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#undef Py_BUILD_CORE
#endif

namespace launcher::python {

namespace nb = nanobind;

unsigned assign_version(PyTypeObject* type) {
  static PyObject* const kAnyName = PyUnicode_InternFromString("__init__");
  find_in_class(type, kAnyName);
  return type->tp_version_tag;
}

PyObject* find_in_class(PyTypeObject* type, PyObject* name) { return _PyType_Lookup(type, name); }

PyObject** dict_slot(PyObject* object) {
  PyObject** slot = _PyObject_GetDictPtr(object);
  if (slot != nullptr && *slot == nullptr) *slot = PyDict_New();
  return slot;
}

bool has_attributes(PyObject* object) {
  PyObject** slot = _PyObject_GetDictPtr(object);
  return slot != nullptr && *slot != nullptr && PyDict_GET_SIZE(*slot) != 0;
}

PyTypeObject* native_base(PyTypeObject* type) {
  // Every class statement makes a type with this way of traversing its instances.
  static const auto kOfPython = [] {
    const nb::object made =
        nb::handle(reinterpret_cast<PyObject*>(&PyType_Type))("_", nb::tuple(), nb::dict());
    return reinterpret_cast<PyTypeObject*>(made.ptr())->tp_traverse;
  }();
  while (type->tp_traverse == kOfPython && type->tp_base != nullptr) type = type->tp_base;
  return type;
}

bool is_tracing_with(Py_tracefunc function) { return PyThreadState_Get()->c_tracefunc == function; }

#if PY_VERSION_HEX < 0x030D0000

const std::uint64_t* version_of_dict(PyObject* dict) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  return &reinterpret_cast<PyDictObject*>(dict)->ma_version_tag;
#pragma GCC diagnostic pop
}

PyCodeObject* code_of(PyFrameObject* frame) { return frame->f_frame->f_code; }
PyObject* globals_of(PyFrameObject* frame) { return frame->f_frame->f_globals; }
PyObject* builtins_of(PyFrameObject* frame) { return frame->f_frame->f_builtins; }

PyObject* function_of(PyFrameObject* frame) {
#if PY_VERSION_HEX < 0x030C0000
  return reinterpret_cast<PyObject*>(frame->f_frame->f_func);
#else
  return frame->f_frame->f_funcobj;
#endif
}

PyObject* argument_of(PyFrameObject* frame, int position) {
  if (position >= code_of(frame)->co_argcount) return nullptr;
  PyObject* value = frame->f_frame->localsplus[position];
  return value != nullptr && PyCell_Check(value) ? PyCell_GET(value) : value;
}

std::span<PyObject* const> arguments_of(PyFrameObject* frame) {
  return {frame->f_frame->localsplus, static_cast<std::size_t>(code_of(frame)->co_nlocalsplus)};
}

PyObject* first_argument_of(PyFrameObject* frame) {
  const PyCodeObject* code = code_of(frame);
  if (code->co_argcount != 0 || (code->co_flags & CO_VARARGS) == 0) return argument_of(frame, 0);
  PyObject* rest = frame->f_frame->localsplus[code->co_kwonlyargcount];
  if (rest != nullptr && PyCell_Check(rest)) rest = PyCell_GET(rest);
  return rest != nullptr && PyTuple_Check(rest) && PyTuple_GET_SIZE(rest) != 0
             ? PyTuple_GET_ITEM(rest, 0)
             : nullptr;
}

void trace_instructions(PyFrameObject* frame, bool is_on) {
  frame->f_trace_lines = 0;
  frame->f_trace_opcodes = is_on ? 1 : 0;
}

bool prepare_tracing() {
  PyFrameObject* frame = PyEval_GetFrame();
  if (PyThreadState_Get()->c_tracefunc != nullptr || frame == nullptr) return false;
  // Python 3.12 reports instructions only if some frame has been asked for them this way.
  for (const bool is_on : {true, false}) {
    nb::handle(reinterpret_cast<PyObject*>(frame)).attr("f_trace_opcodes") = is_on;
  }
  return true;
}

Code::Code(PyCodeObject* code)
    : code_(nb::borrow(reinterpret_cast<PyObject*>(code))),
      bytes_(nb::steal(PyCode_GetCode(code))) {
  if (!bytes_.is_valid()) throw nb::python_error();
  units_ = {reinterpret_cast<const std::uint8_t*>(PyBytes_AS_STRING(bytes_.ptr())),
            static_cast<std::size_t>(PyBytes_GET_SIZE(bytes_.ptr()))};
  find_depths();
}

// An instruction may be reported at its first prefix, or at itself.
Code::Instruction Code::decode(std::size_t position) const {
  while (position > 0 && units_[2 * (position - 1)] == EXTENDED_ARG) --position;
  unsigned argument = units_[(2 * position) + 1];
  while (units_[2 * position] == EXTENDED_ARG)
    argument = (argument << 8U) | units_[(2 * ++position) + 1];
  return {units_[2 * position], static_cast<int>(argument), position};
}

Code::Instruction Code::after(const Instruction& instruction) const {
  for (std::size_t next = instruction.position + 1; 2 * next < units_.size(); ++next) {
    if (units_[2 * next] != CACHE) return decode(next);
  }
  return {NOP, 0, instruction.position};
}

#if PY_VERSION_HEX < 0x030C0000

void Code::find_depths() {}

PyObject** Code::stack_end(PyFrameObject* frame) const {
  return frame->f_frame->localsplus + frame->f_frame->stacktop;
}

#else

void Code::find_depths() {
  const auto* code = reinterpret_cast<PyCodeObject*>(code_.ptr());
  depths_.assign(units_.size() / 2, -1);
  std::vector<std::pair<std::size_t, int> > starts{
      {0, (code->co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR)) != 0 ? 1 : 0}};
  // Each handler is four numbers, of six bits a byte: start, length, target, and depth with a flag.
  const nb::bytes table = nb::borrow<nb::bytes>(code->co_exceptiontable);
  std::vector<int> numbers{0};
  for (const char byte : std::string_view(table.c_str(), table.size())) {
    numbers.back() = (numbers.back() << 6) | (byte & 63);
    if ((byte & 64) == 0) numbers.push_back(0);
  }
  for (std::size_t i = 3; i < numbers.size(); i += 4) {
    starts.emplace_back(numbers[i - 1], (numbers[i] >> 1) + (numbers[i] & 1) + 1);
  }
  const auto is_among = [](int opcode, std::initializer_list<int> opcodes) {
    return std::ranges::find(opcodes, opcode) != opcodes.end();
  };
  while (!starts.empty()) {
    const auto [position, depth] = starts.back();
    starts.pop_back();
    if (position >= depths_.size() || depths_[position] >= 0) continue;
    const auto [opcode, argument, last] = decode(position);
    std::fill(&depths_[position], &depths_[last] + 1, depth);
    std::size_t next = last + 1;
    while (next < depths_.size() && units_[2 * next] == CACHE) ++next;
    const auto effect = [&](int jumps) {
      return PyCompile_OpcodeStackEffectWithJump(opcode, argument, jumps);
    };
    const bool goes_back = is_among(opcode, {JUMP_BACKWARD, JUMP_BACKWARD_NO_INTERRUPT});
    if (goes_back || is_among(opcode, {JUMP_FORWARD, FOR_ITER, SEND, POP_JUMP_IF_FALSE,
                                       POP_JUMP_IF_TRUE, POP_JUMP_IF_NONE, POP_JUMP_IF_NOT_NONE})) {
      starts.emplace_back(goes_back ? next - argument : next + argument, depth + effect(1));
    }
    if (!goes_back &&
        !is_among(opcode, {JUMP_FORWARD, RETURN_VALUE, RETURN_CONST, RAISE_VARARGS, RERAISE})) {
      starts.emplace_back(next, depth + effect(0));
    }
  }
}

PyObject** Code::stack_end(PyFrameObject* frame) const {
  return frame->f_frame->localsplus + code_of(frame)->co_nlocalsplus +
         depths_[PyFrame_GetLasti(frame) / 2];
}

#endif

PyObject* Code::top_of_stack(PyFrameObject* frame) const { return stack_end(frame)[-1]; }

Action Code::call_action(const Instruction& call, PyObject** end) const {
  Action action{.kind = Action::Kind::kCalls};
  if (call.opcode == CALL_FUNCTION_EX) {
    if ((call.argument & 1) != 0) action.keywords = *--end;
    action.object = end[-2];
    action.hides_arguments = !PyTuple_Check(end[-1]);
    if (!action.hides_arguments) action.arguments = items_of_tuple(end[-1]);
    return action;
  }
  // Under the arguments are a method and its object, or else null and the callable.
  PyObject** first = end - call.argument - (end[-call.argument - 2] != nullptr ? 1 : 0);
  action.object = first[-1];
  action.arguments = {first, end};
  for (std::size_t position = call.position; position-- > 0;) {
    const int opcode = units_[2 * position];
    if (opcode == KW_NAMES) {
      action.keywords = PyTuple_GET_ITEM(reinterpret_cast<PyCodeObject*>(code_.ptr())->co_consts,
                                         decode(position).argument);
    }
#ifdef PRECALL
    if (opcode == PRECALL) continue;
#endif
    if (opcode != CACHE && opcode != EXTENDED_ARG) break;
  }
  return action;
}

Action Code::next_action(PyFrameObject* frame) const {
  using enum Action::Kind;
  const Instruction next = decode(static_cast<std::size_t>(PyFrame_GetLasti(frame)) / 2);
  const auto name = [&](int shift = 0) {
    return PyTuple_GET_ITEM(code_of(frame)->co_names, next.argument >> shift);
  };
  switch (next.opcode) {
#if PY_VERSION_HEX < 0x030C0000
    case LOAD_METHOD:
    case LOAD_ATTR:
#else
    case LOAD_SUPER_ATTR:
      return {.kind = kReadsFromSuper, .name = name(2), .arguments = {stack_end(frame) - 2, 2}};
    case LOAD_ATTR:
      return {.kind = kReadsAttribute, .object = top_of_stack(frame), .name = name(1)};
#endif
    case IMPORT_FROM:
      return {.kind = kReadsAttribute, .object = top_of_stack(frame), .name = name()};
    case STORE_ATTR:
    case DELETE_ATTR:
      return {.kind = kWritesAttribute,
              .writes = true,
              .object = top_of_stack(frame),
              .name = name(),
              .deletes = next.opcode == DELETE_ATTR};
    case LOAD_GLOBAL:
      return {.kind = kUsesGlobal, .name = name(1)};
    case STORE_GLOBAL:
    case DELETE_GLOBAL:
      return {.kind = kUsesGlobal,
              .writes = true,
              .name = name(),
              .deletes = next.opcode == DELETE_GLOBAL};
    case LOAD_DEREF:
    case STORE_DEREF:
    case DELETE_DEREF:
      return {.kind = kUsesCell,
              .writes = next.opcode != LOAD_DEREF,
              .object = frame->f_frame->localsplus[next.argument],
              .deletes = next.opcode == DELETE_DEREF};
    case IMPORT_NAME:
      return {.kind = kImports, .name = name()};
    case MAKE_FUNCTION:
      return {kMakesFunction};
    case CALL:
    case CALL_FUNCTION_EX:
      return call_action(next, stack_end(frame));
    // These belong to the bodies of modules and classes, or read attributes that they do not name.
    case LOAD_NAME:
    case STORE_NAME:
    case DELETE_NAME:
    case LOAD_BUILD_CLASS:
    case MATCH_CLASS:
      return {kUnknown};
    default:
      return {};
  }
}

NextUse Code::next_use(PyFrameObject* frame) const {
  constexpr bool kHasMethodFlag = PY_VERSION_HEX >= 0x030C0000;
  const PyCodeObject* code = code_of(frame);
  const Instruction load = decode(static_cast<std::size_t>(PyFrame_GetLasti(frame)) / 2);
  const Instruction next = after(load);
  const bool is_attribute =
      load.opcode == LOAD_ATTR && (!kHasMethodFlag || (load.argument & 1) == 0);
  if (!is_attribute && load.opcode != LOAD_GLOBAL && load.opcode != LOAD_DEREF)
    return NextUse::kAny;
#if PY_VERSION_HEX < 0x030C0000
  const int method = next.opcode == LOAD_METHOD ? next.argument : -1;
#else
  const int method = next.opcode == LOAD_ATTR && (next.argument & 1) != 0 ? next.argument >> 1 : -1;
#endif
  if (method >= 0 &&
      PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(code->co_names, method), "append") == 0) {
    return NextUse::kAppend;
  }
  const Instruction sum = after(next);
  if (next.opcode != LOAD_CONST ||
      !PyLong_CheckExact(PyTuple_GET_ITEM(code->co_consts, next.argument)) ||
      sum.opcode != BINARY_OP ||
      (sum.argument != NB_INPLACE_ADD && sum.argument != NB_INPLACE_SUBTRACT)) {
    return NextUse::kAny;
  }
  // Only an augmented assignment has such an operator, and it stores where it has loaded.
  const int store = (is_attribute ? after(after(sum)) : after(sum)).opcode;
  return store == STORE_ATTR || store == STORE_GLOBAL || store == STORE_DEREF ? NextUse::kIncrement
                                                                              : NextUse::kAny;
}

Look Code::next_look(PyFrameObject* frame) const {
  using enum Look::Kind;
  PyObject** end = stack_end(frame);
  const auto top = [&](std::ptrdiff_t count) {
    return std::span<PyObject* const>(
        std::max(end - count, frame->f_frame->localsplus + code_of(frame)->co_nlocalsplus), end);
  };
  const Instruction next = decode(static_cast<std::size_t>(PyFrame_GetLasti(frame)) / 2);
  switch (next.opcode) {
#if PY_VERSION_HEX < 0x030C0000
    case LOAD_METHOD:
      return {kAttribute, top(1)};
    case POP_JUMP_FORWARD_IF_FALSE:
    case POP_JUMP_FORWARD_IF_TRUE:
    case POP_JUMP_BACKWARD_IF_FALSE:
    case POP_JUMP_BACKWARD_IF_TRUE:
      return {kContents, top(1)};
    case PRECALL:
    case POP_JUMP_FORWARD_IF_NONE:
    case POP_JUMP_FORWARD_IF_NOT_NONE:
#else
    case POP_JUMP_IF_FALSE:
    case POP_JUMP_IF_TRUE:
      return {kContents, top(1)};
    case RETURN_CONST:
    case END_FOR:
    case POP_JUMP_IF_NONE:
    case POP_JUMP_IF_NOT_NONE:
    case LOAD_FAST_CHECK:
#endif
    case LOAD_FAST:
    case STORE_FAST:
    case DELETE_FAST:
    case LOAD_CONST:
    case LOAD_GLOBAL:
    case STORE_GLOBAL:
    case LOAD_DEREF:
    case STORE_DEREF:
    case STORE_ATTR:
    case BUILD_TUPLE:
    case BUILD_LIST:
    case BUILD_CONST_KEY_MAP:
    case LIST_APPEND:
    case UNPACK_SEQUENCE:
    case POP_TOP:
    case PUSH_NULL:
    case COPY:
    case SWAP:
    case KW_NAMES:
    case NOP:
    case RESUME:
    case JUMP_FORWARD:
    case JUMP_BACKWARD:
      return {};
    case LOAD_ATTR:
      return {kAttribute, top(1)};
    case RETURN_VALUE:
      return {kReturn, top(1)};
    case CALL:
      return {kCall, top(next.argument + 2)};
    case CALL_FUNCTION_EX:
      return {kCall, top(3)};
    case FOR_ITER:
    case GET_ITER:
      return {kContents, top(1)};
    case BINARY_OP:
    case BINARY_SUBSCR:
    case COMPARE_OP:
    case CONTAINS_OP:
    case IS_OP:
      return {kContents, top(2)};
    default:
      return {kContents, top(code_of(frame)->co_stacksize)};
  }
}

#else

NextUse Code::next_use(PyFrameObject* /*frame*/) const { return NextUse::kAny; }
Look Code::next_look(PyFrameObject* /*frame*/) const { return {}; }
std::span<PyObject* const> arguments_of(PyFrameObject* /*frame*/) { return {}; }
PyObject* first_argument_of(PyFrameObject* /*frame*/) { return nullptr; }
const std::uint64_t* version_of_dict(PyObject* /*dict*/) { return nullptr; }
bool prepare_tracing() { return false; }
Code::Code(PyCodeObject* /*code*/) {}
Action Code::next_action(PyFrameObject* /*frame*/) const { return {Action::Kind::kUnknown}; }
PyObject* Code::top_of_stack(PyFrameObject* /*frame*/) const { return nullptr; }
PyCodeObject* code_of(PyFrameObject* /*frame*/) { return nullptr; }
PyObject* function_of(PyFrameObject* /*frame*/) { return nullptr; }
PyObject* globals_of(PyFrameObject* /*frame*/) { return nullptr; }
PyObject* builtins_of(PyFrameObject* /*frame*/) { return nullptr; }
PyObject* argument_of(PyFrameObject* /*frame*/, int /*position*/) { return nullptr; }
void trace_instructions(PyFrameObject* /*frame*/, bool /*is_on*/) {}

#endif

}  // namespace launcher::python
