#include "cpython/code.hpp"

#include <opcode.h>

#include <algorithm>
#include <unordered_map>

namespace launcher::python {
namespace {

namespace nb = nanobind;

constexpr int kMinorVersion = PY_MINOR_VERSION;

bool is_among(int opcode, std::initializer_list<int> opcodes) {
  return std::ranges::find(opcodes, opcode) != opcodes.end();
}

bool is_move(int opcode) {
  return is_among(opcode, {
#if PY_VERSION_HEX >= 0x030C0000
                              POP_JUMP_IF_NONE, POP_JUMP_IF_NOT_NONE,
#endif
#if PY_VERSION_HEX < 0x030D0000
                              KW_NAMES,
#else
                              LOAD_FAST_LOAD_FAST, STORE_FAST_LOAD_FAST, STORE_FAST_STORE_FAST,
#endif
#if PY_VERSION_HEX >= 0x030E0000
                              LOAD_FAST_BORROW, LOAD_FAST_BORROW_LOAD_FAST_BORROW, LOAD_SMALL_INT,
#endif
                              LOAD_FAST, STORE_FAST, LOAD_CONST, POP_TOP, PUSH_NULL, COPY, SWAP,
                              NOP, IS_OP, BUILD_TUPLE, BUILD_LIST, JUMP_FORWARD});
}

bool leaves_frame(int opcode) {
#ifdef RETURN_CONST
  if (opcode == RETURN_CONST) return true;
#endif
  return is_among(opcode, {RETURN_VALUE, RETURN_GENERATOR, YIELD_VALUE, RAISE_VARARGS, RERAISE});
}

}  // namespace

Code::Code(PyCodeObject* code)
    : code_(nb::borrow(reinterpret_cast<PyObject*>(code))),
      bytes_(nb::steal(PyCode_GetCode(code))) {
  if (!bytes_.is_valid()) throw nb::python_error();
  units_ = {reinterpret_cast<const std::uint8_t*>(PyBytes_AS_STRING(bytes_.ptr())),
            static_cast<std::size_t>(PyBytes_GET_SIZE(bytes_.ptr()))};
  find_depths();
  find_moves();
}

std::shared_ptr<const Code> Code::of(PyCodeObject* code) {
  constexpr std::size_t kMostKept = 4096;
  static auto& kept = *new std::unordered_map<PyCodeObject*, std::shared_ptr<const Code>>;
  if (const auto found = kept.find(code); found != kept.end()) return found->second;
  if (kept.size() == kMostKept) std::exchange(kept, {}).clear();
  return kept.emplace(code, std::make_shared<const Code>(code)).first->second;
}

void Code::find_moves() {
  is_move_.resize(units_.size() / 2);
  may_go_unseen_.resize(is_move_.size());
  bool takes_result = false;
  for (std::size_t position = 0; position < is_move_.size(); ++position) {
    const int opcode = units_[2 * position];
    if (opcode == CACHE || opcode == EXTENDED_ARG) continue;
    may_go_unseen_[position] = !takes_result && !leaves_frame(opcode);
    is_move_[position] = !takes_result && is_move(opcode);
    takes_result = is_among(opcode, {CALL, CALL_FUNCTION_EX, MAKE_FUNCTION, IMPORT_NAME});
#ifdef CALL_KW
    takes_result |= opcode == CALL_KW;
#endif
  }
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

void Code::find_depths() { is_jumped_to_.assign(units_.size() / 2, true); }

#else

void Code::find_depths() {
  const auto* code = reinterpret_cast<PyCodeObject*>(code_.ptr());
  depths_.assign(units_.size() / 2, -1);
  is_jumped_to_.resize(depths_.size());
  // Python 3.12 leaves out of its count the value that first resumes a generator.
  const bool resumes = (code->co_flags & (CO_GENERATOR | CO_COROUTINE | CO_ASYNC_GENERATOR)) != 0;
  std::vector<std::pair<std::size_t, int>> starts{{0, resumes && kMinorVersion == 12 ? 1 : 0}};
  // Each handler is four numbers, of six bits a byte: start, length, target, and depth with a flag.
  const auto table = nb::borrow<nb::bytes>(code->co_exceptiontable);
  std::vector<int> numbers{0};
  for (const char byte : std::string_view(table.c_str(), table.size())) {
    numbers.back() = (numbers.back() << 6) | (byte & 63);
    if ((byte & 64) == 0) numbers.push_back(0);
  }
  for (std::size_t i = 3; i < numbers.size(); i += 4) {
    starts.emplace_back(numbers[i - 1], (numbers[i] >> 1) + (numbers[i] & 1) + 1);
  }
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
      is_jumped_to_.at(starts.back().first) = true;
    }
#ifdef RETURN_CONST
    if (opcode == RETURN_CONST) continue;
#endif
    if (!goes_back && !is_among(opcode, {JUMP_FORWARD, RETURN_VALUE, RAISE_VARARGS, RERAISE})) {
      starts.emplace_back(next, depth + effect(0));
    }
  }
}

#endif

Code::Instruction Code::current(RunningFrame* frame) const { return decode(position_of(frame)); }

bool Code::follows(RunningFrame* frame, std::size_t previous) const {
  const std::size_t position = position_of(frame);
  return !is_jumped_to_[position] && units_[2 * (position - 1)] != EXTENDED_ARG &&
         after(decode(previous)).position == position;
}

Code::Objects Code::stack(RunningFrame* frame) const {
  return stack_of(frame, depths_.empty() ? 0 : depths_[position_of(frame)]);
}

PyObject* Code::top_of_stack(RunningFrame* frame) const { return stack(frame).back(); }

Code::Objects Code::operands_of_call(const Instruction& call, Objects stack) {
  if (call.opcode != CALL_FUNCTION_EX)
    return stack.last(call.argument + (call.opcode == CALL ? 2 : 3));
  return stack.last(kMinorVersion >= 14 || (call.argument & 1) != 0 ? 4 : 3);
}

Action Code::call_action(const Instruction& call, Objects operands) const {
  // The first two are a method and its object, or else the callable and null in either order.
  const bool has_self = operands[0] != nullptr && operands[1] != nullptr;
  Action action{.kind = Action::Kind::kCalls, .object = operands[operands[0] != nullptr ? 0 : 1]};
  if (call.opcode == CALL_FUNCTION_EX) {
    if (operands.size() == 4) action.keywords = operands[3];
    action.hides_arguments = !PyTuple_Check(operands[2]);
    if (!action.hides_arguments) action.arguments = items_of_tuple(operands[2]);
    return action;
  }
  action.arguments = operands.first(call.argument + 2).subspan(has_self ? 1 : 2);
  if (call.opcode != CALL) action.keywords = operands.back();
#ifdef KW_NAMES
  for (std::size_t position = call.position; position-- > 0;) {
    const int opcode = units_[2 * position];
    if (opcode == KW_NAMES) action.keywords = constant(decode(position).argument);
#ifdef PRECALL
    if (opcode == PRECALL) continue;
#endif
    if (opcode != CACHE && opcode != EXTENDED_ARG) break;
  }
#endif
  return action;
}

PyObject* Code::constant(int index) const {
  return PyTuple_GET_ITEM(reinterpret_cast<PyCodeObject*>(code_.ptr())->co_consts, index);
}

bool Code::loads_integer(const Instruction& load) const {
#ifdef LOAD_SMALL_INT
  if (load.opcode == LOAD_SMALL_INT) return true;
#endif
  return load.opcode == LOAD_CONST && PyLong_CheckExact(constant(load.argument));
}

Action Code::next_action(RunningFrame* frame) const {
  using enum Action::Kind;
  const Instruction next = current(frame);
  const auto name = [&](int shift = 0) {
    return PyTuple_GET_ITEM(code_of(frame)->co_names, next.argument >> shift);
  };
  switch (next.opcode) {
#if PY_VERSION_HEX < 0x030C0000
    case LOAD_METHOD:
    case LOAD_ATTR:
#else
    case LOAD_SUPER_ATTR:
      return {.kind = kReadsFromSuper, .name = name(2), .arguments = stack(frame).last(2)};
    case LOAD_FROM_DICT_OR_GLOBALS:
    case LOAD_FROM_DICT_OR_DEREF:
      return {kUnknown};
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
              .object = variable_of(frame, next.argument),
              .deletes = next.opcode == DELETE_DEREF};
    case IMPORT_NAME:
      return {.kind = kImports, .name = name()};
    case MAKE_FUNCTION:
      return {kMakesFunction};
    case MATCH_SEQUENCE:
    case MATCH_MAPPING:
      return {kMatchesKind};
#ifdef CALL_KW
    case CALL_KW:
#endif
    case CALL:
    case CALL_FUNCTION_EX:
      return call_action(next, operands_of_call(next, stack(frame)));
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

NextUse Code::next_use(RunningFrame* frame) const {
  constexpr bool kHasMethodFlag = kMinorVersion >= 12;
  const PyCodeObject* code = code_of(frame);
  const Instruction load = current(frame);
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
  if (!loads_integer(next) || sum.opcode != BINARY_OP ||
      (sum.argument != NB_INPLACE_ADD && sum.argument != NB_INPLACE_SUBTRACT)) {
    return NextUse::kAny;
  }
  // Only an augmented assignment has such an operator, and it stores where it has loaded.
  const int store = (is_attribute ? after(after(sum)) : after(sum)).opcode;
  return store == STORE_ATTR || store == STORE_GLOBAL || store == STORE_DEREF ? NextUse::kIncrement
                                                                              : NextUse::kAny;
}

Look Code::next_look(RunningFrame* frame) const {
  using enum Look::Kind;
  const Objects all = stack(frame);
  const Instruction next = current(frame);
  switch (next.opcode) {
#if PY_VERSION_HEX < 0x030C0000
    case LOAD_METHOD:
      return {kAttribute, all.last(1)};
    case POP_JUMP_FORWARD_IF_FALSE:
    case POP_JUMP_FORWARD_IF_TRUE:
    case POP_JUMP_BACKWARD_IF_FALSE:
    case POP_JUMP_BACKWARD_IF_TRUE:
      return {kContents, all.last(1)};
    case PRECALL:
    case POP_JUMP_FORWARD_IF_NONE:
    case POP_JUMP_FORWARD_IF_NOT_NONE:
#else
    case POP_JUMP_IF_FALSE:
    case POP_JUMP_IF_TRUE:
      return {kContents, all.last(1)};
    case END_FOR:
    case POP_JUMP_IF_NONE:
    case POP_JUMP_IF_NOT_NONE:
    case LOAD_FAST_CHECK:
#endif
#if PY_VERSION_HEX < 0x030D0000
    case KW_NAMES:
#else
    case LOAD_FAST_LOAD_FAST:
    case STORE_FAST_LOAD_FAST:
    case STORE_FAST_STORE_FAST:
#endif
#ifdef RETURN_CONST
    case RETURN_CONST:
#endif
#if PY_VERSION_HEX < 0x030E0000
    case BUILD_CONST_KEY_MAP:
#else
    case LOAD_FAST_BORROW:
    case LOAD_FAST_BORROW_LOAD_FAST_BORROW:
    case LOAD_SMALL_INT:
    case NOT_TAKEN:
    case POP_ITER:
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
    case LIST_APPEND:
    case UNPACK_SEQUENCE:
    case POP_TOP:
    case PUSH_NULL:
    case COPY:
    case SWAP:
    case NOP:
    case RESUME:
    case JUMP_FORWARD:
    case JUMP_BACKWARD:
      return {};
    case LOAD_ATTR:
      return {kAttribute, all.last(1)};
    case RETURN_VALUE:
      return {kReturn, all.last(1)};
    case BUILD_MAP: {
      const Objects pairs = all.last(2 * static_cast<std::size_t>(next.argument));
      for (std::size_t key = 0; key < pairs.size(); key += 2) {
        if (!PyUnicode_CheckExact(pairs[key])) return {kContents, pairs};
      }
      return {};
    }
#ifdef CALL_KW
    case CALL_KW:
#endif
    case CALL:
    case CALL_FUNCTION_EX:
      return {kCall, operands_of_call(next, all)};
#ifdef TO_BOOL
    case TO_BOOL:
#endif
    case FOR_ITER:
    case GET_ITER:
      return {kContents, all.last(1)};
#ifdef BINARY_SUBSCR
    case BINARY_SUBSCR:
#endif
    case BINARY_OP:
    case COMPARE_OP:
    case CONTAINS_OP:
    case IS_OP:
      return {kContents, all.last(2)};
    default:
      return {kContents, all};
  }
}

}  // namespace launcher::python
