#include "proof/follower.hpp"

#include <c10/util/ScopeExit.h>
#include <nanobind/stl/vector.h>

#include "bindings/tensor_caster.hpp"

namespace launcher::python {
namespace {

thread_local Follower* following = nullptr;

}  // namespace

Follower::Follower(nb::handle policy, nb::object watch, nb::handle tensors, nb::handle roots)
    : policy_(nb::borrow(policy)),
      watch_object_(std::move(watch)),
      watch_(nb::cast<Watch&>(watch_object_)),
      take_(nb::cast<pytorch::Tensors>(tensors)),
      reach_(watch_, policy, tensors,
             {[this](PyObject* tensor) { take_.add_variable(THPVariable_Unpack(tensor)); },
              [this] { take_.note_gradient_use(); }}) {
  take_.find_origin = [this] { return number_of(frames_.back().place); };
  try {
    reach_.guard_class(reinterpret_cast<PyTypeObject*>(THPVariableClass));
    for (const nb::handle root : roots) reach_.keep(root.ptr());
  } catch (const Unproved& unproved) {
    take_.refuse(unproved.what());
  }
}

void Follower::follow(c10::function_ref<void()> work) {
  if (!prepare_tracing()) {
    take_.refuse(kCanFollowPython ? "runs under a debugger or another trace function"
                                  : "runs on a version of Python whose code cannot be followed");
  }
  if (take_.is_refused()) {
    work();
    return;
  }
  {
    // A cast that autocast has kept from an earlier call would not be recorded.
    pytorch::clear_autocast_cache();
    const auto restore = c10::make_scope_exit([this] {
      if (is_following_) stop();
    });
    // A finalizer that the collector ran would seem to be part of the call.
    collects_ = PyGC_Disable() != 0;
    following = this;
    is_following_ = true;
    PyEval_SetTrace(on_event, nullptr);
    work();
  }
  watch_.close();
  if (take_.is_refused()) return;
  if (const std::string change = watch_.first_change(); !change.empty()) {
    take_.refuse("changes " + change);
    const auto written = writes_.find(change.starts_with('"') ? change : "");
    if (written != writes_.end()) refused_at_ = number_of(written->second);
  }
}

void Follower::stop() {
  if (take_.is_refused()) refused_at_ = number_of(frames_.back().place);
  is_following_ = false;
  const nb::error_scope pending;
  PyEval_SetTrace(nullptr, nullptr);
  if (collects_) PyGC_Enable();
}

int Follower::on_event(PyObject* /*none*/, PyFrameObject* frame, int event, PyObject* argument) {
  Follower& self = *following;
  try {
    if (self.take_.is_refused()) {
      self.stop();
    } else if (self.trusted_depth_ != 0) {
      self.on_trusted_event(event, argument);
    } else if (event == PyTrace_OPCODE) {
      self.on_instruction(frame);
    } else if (event == PyTrace_CALL) {
      self.on_entry(frame);
    } else if (event == PyTrace_EXCEPTION) {
      Frame& current = self.frames_.back();
      current.has_stepped = true;
      if (current.awaited == Action::Kind::kImports) throw Unproved("tries an import that fails");
      if (current.awaited != Action::Kind::kNothing) self.on_result(current, nullptr);
    } else if (event == PyTrace_RETURN && self.frames_.size() > 1) {
      if (!self.frames_.back().has_stepped) throw Unproved("runs code that cannot be followed");
      self.frames_.pop_back();
    }
  } catch (const Unproved& unproved) {
    self.take_.refuse(unproved.what());
    self.stop();
  } catch (nb::python_error& error) {
    self.take_.refuse("cannot be followed");
    self.stop();
    if (error.matches(PyExc_Exception)) return 0;
    error.restore();
    return -1;
  } catch (const std::exception& error) {
    self.take_.refuse(std::string("cannot be followed: ") + error.what());
    self.stop();
  }
  return 0;
}

void Follower::on_entry(PyFrameObject* frame) {
  // Later calls find the answer in the cache, so what fills it is no part of them.
  if (Frame& asker = frames_.back(); asker.question.is_valid()) {
    asker.calls_before_miss = asker.calls_before_miss.value_or(take_.call_count());
    trace_instructions(frame, false);
    trusted_depth_ = 1;
    is_making_function_ = false;
    return;
  }
  PyCodeObject* code = code_of(frame);
  auto found = codes_.find(code);
  if (found == codes_.end()) {
    const nb::object role = policy_.attr("role_of")(nb::handle(reinterpret_cast<PyObject*>(code)));
    found = codes_.emplace(code, Known{Code(code), Role(nb::cast<int>(role))}).first;
  }
  const Role role = found->second.role;
  PyObject* self = argument_of(frame, 0);
  if (role == Role::kModuleGetattr) reach_.read_from_module(self, argument_of(frame, 1));
  const bool is_followed =
      role != Role::kTrusted && role != Role::kModuleGetattr && role != Role::kMaker;
  trace_instructions(frame, is_followed);
  if (!is_followed) {
    trusted_depth_ = 1;
    is_making_function_ = role == Role::kMaker;
    return;
  }
  frames_.push_back({&found->second, frames_.back().place});
  if (role == Role::kModuleCall) frames_.back().place.module = self;
  if (self != nullptr) reach_.guard_class(Py_TYPE(self));
  reach_.enter(function_of(frame));
}

void Follower::on_trusted_event(int event, PyObject* argument) {
  if (event == PyTrace_CALL) ++trusted_depth_;
  if (event != PyTrace_RETURN || --trusted_depth_ != 0) return;
  if (!is_making_function_ || argument == nullptr || !PyFunction_Check(argument)) return;
  reach_.note_new_function(argument);
  new_globals_.push_back(nb::borrow(PyFunction_GET_GLOBALS(argument)));
}

void Follower::on_instruction(PyFrameObject* frame) {
  Frame& current = frames_.back();
  if (current.known == nullptr) return;
  current.has_stepped = true;
  const Code& code = current.known->code;
  if (current.awaited != Action::Kind::kNothing) on_result(current, code.top_of_stack(frame));
  if (current.known->role == Role::kUsers) {
    current.place.code = code_of(frame);
    current.place.offset = PyFrame_GetLasti(frame);
  }
  const Action action = code.next_action(frame);
  if (action.kind != Action::Kind::kNothing) act(current, frame, action);
}

void Follower::on_result(Frame& current, PyObject* result) {
  const Action::Kind awaited = std::exchange(current.awaited, Action::Kind::kNothing);
  if (awaited == Action::Kind::kMakesFunction) {
    reach_.note_new_function(result);
    return;
  }
  if (const nb::object question = std::move(current.question); question.is_valid()) {
    const auto before = std::exchange(current.calls_before_miss, std::nullopt);
    if (before && (result == nullptr || *before != take_.call_count()))
      throw Unproved("fills a cache");
    const nb::object keywords = question[2];
    watch_.add_answer(question[0], question[1],
                      nb::len(keywords) != 0 ? nb::handle(keywords) : nb::handle(), result);
  }
  reach_.keep(result);
}

void Follower::use_global(PyFrameObject* frame, PyObject* name) {
  PyObject* globals = globals_of(frame);
  const bool is_new = std::ranges::count(new_globals_, globals, &nb::object::ptr) != 0;
  if ((is_new ? PyDict_GetItem(globals, name) : reach_.use_key(globals, name)) == nullptr) {
    reach_.use_key(builtins_of(frame), name);
  }
}

void Follower::act(Frame& current, PyFrameObject* frame, const Action& action) {
  using enum Action::Kind;
  reach_.may_load_globals = current.known->role == Role::kAnnotations;
  if (action.writes && (action.kind != kWritesAttribute || reach_.is_old(action.object))) {
    const bool is_named = action.name != nullptr;
    writes_[is_named ? std::string("\"") + nb::str(action.name).c_str() + '"' : ""] = current.place;
  }
  switch (action.kind) {
    case kReadsAttribute:
      reach_.read_attribute(action.object, action.name);
      break;
    case kReadsFromSuper:
      reach_.read_from_super(action.arguments[0], action.arguments[1], action.name);
      break;
    case kWritesAttribute:
      reach_.write_attribute(action.object, action.name);
      break;
    case kUsesGlobal:
      use_global(frame, action.name);
      break;
    case kUsesCell:
      reach_.use_cell(action.object);
      break;
    case kImports:
      watch_.add_key(PyImport_GetModuleDict(), action.name);
      [[fallthrough]];
    case kMakesFunction:
      current.awaited = action.kind;
      break;
    case kCalls:
      current.question = reach_.call(action);
      if (current.question.is_valid()) current.awaited = kCalls;
      break;
    default:
      throw Unproved("defines a class, matches one, or runs a module's code");
  }
}

// Operators call it without the GIL, but only while the call's frames stand still.
std::int32_t Follower::number_of(const Place& place) {
  return numbers_.emplace(place, numbers_.size()).first->second;
}

nb::list Follower::origins() const {
  std::vector<const Place*> places(numbers_.size());
  for (const auto& [place, number] : numbers_) places[number] = &place;
  nb::list origins;
  for (const Place* place : places) {
    const bool has_module = reach_.holds(place->module);
    origins.append(nb::make_tuple(
        has_module ? nb::handle(place->module) : nb::none(),
        place->code != nullptr ? nb::handle(reinterpret_cast<PyObject*>(place->code)) : nb::none(),
        place->code != nullptr ? PyCode_Addr2Line(place->code, place->offset) : 0));
  }
  return origins;
}

}  // namespace launcher::python
