#include "proof/follower.hpp"

#include <c10/util/ScopeExit.h>
#include <nanobind/stl/vector.h>

#include "bindings/tensor_caster.hpp"
#include "torch/intercept/session.hpp"

namespace launcher::python {
namespace {

thread_local Follower* following = nullptr;

std::size_t operators_so_far() { return pytorch::Session::current()->operator_count(); }

bool needs_gradient(PyObject* object) {
  return c10::GradMode::is_enabled() && THPVariable_Check(object) &&
         THPVariable_Unpack(object).requires_grad();
}

}  // namespace

Follower* Follower::current() noexcept {
  return following != nullptr && following->is_following_ && !following->take_.is_refused()
             ? following
             : nullptr;
}

Follower::Follower(nb::handle policy, nb::object watch, nb::handle tensors, nb::handle roots,
                   nb::handle opened, nb::handle mutables)
    : policy_(nb::borrow(policy)),
      watch_object_(std::move(watch)),
      watch_(nb::cast<Watch&>(watch_object_)),
      take_(nb::cast<pytorch::Tensors>(tensors)),
      mutables_(mutables),
      reach_(watch_, mutables_, policy, tensors, opened,
             {[this](PyObject* tensor) { take_.add_variable(THPVariable_Unpack(tensor)); },
              [this] { take_.note_gradient_use(); }, needs_gradient}) {
  take_.find_origin = [this] { return number_of(frames_.back().place); };
  try {
    reach_.guard_class(reinterpret_cast<PyTypeObject*>(THPVariableClass));
    for (const nb::handle root : roots) reach_.keep(root.ptr());
  } catch (const Unproved& unproved) {
    take_.refuse(unproved.what());
  }
}

void Follower::follow(c10::function_ref<void()> work) {
  // A call around this one has been refused, and is only being counted.
  if (following != nullptr) following->stop();
  // A cast that autocast has kept from an earlier call would not be recorded.
  pytorch::clear_autocast_cache();
  if (!start_tracing(*this)) {
    take_.refuse("runs under a trace function, or with no tool number free in sys.monitoring");
    work();
    return;
  }
  {
    const auto restore = c10::make_scope_exit([this] { stop(); });
    // A finalizer that the collector ran would seem to be part of the call.
    collects_ = PyGC_Disable() != 0;
    following = this;
    is_following_ = is_tracing_ = true;
    work();
  }
  inner_calls = census_.close(operators_so_far());
  watch_.close();
  if (take_.is_refused()) return;
  if (const std::string change = watch_.first_change(); !change.empty()) {
    take_.refuse("changes " + change);
    const auto written = writes_.find(change.starts_with('"') ? change : "");
    if (written != writes_.end()) refused_at_ = number_of(written->second);
  }
}

void Follower::look_away(c10::function_ref<void()> work) {
  const auto restore = c10::make_scope_exit(
      [&, earlier = std::exchange(is_looking_away_, true)] { is_looking_away_ = earlier; });
  work();
}

void Follower::stop_following() {
  if (!std::exchange(is_following_, false)) return;
  if (take_.is_refused()) {
    refused_at_ = number_of(frames_.back().place);
    census_.blame();
  }
  if (collects_) PyGC_Enable();
}

void Follower::stop() {
  if (!std::exchange(is_tracing_, false)) return;
  stop_following();
  following = nullptr;
  stop_tracing();
}

Tracer::Reply Follower::on_event(Event event, RunningFrame* frame, PyObject* argument) noexcept {
  if (is_looking_away_) return Reply::kGoOn;
  try {
    if (take_.is_refused()) stop_following();
    if (event == Event::kEntry) census_.enter(frame, operators_so_far());
    if (event == Event::kExit) census_.leave(operators_so_far());
    if (!is_following_) {
      trace_instructions(frame, false);
      if (census_.is_full()) stop();
    } else if (trusted_depth_ != 0) {
      on_trusted_event(frame, event, argument);
    } else {
      return on_followed_event(frame, event, argument);
    }
  } catch (const Unproved& unproved) {
    take_.refuse(unproved.what());
    stop_following();
  } catch (nb::python_error& error) {
    take_.refuse("cannot be followed");
    stop();
    if (error.matches(PyExc_Exception)) return Reply::kGoOn;
    error.restore();
    return Reply::kRaise;
  } catch (const std::exception& error) {
    take_.refuse(std::string("cannot be followed: ") + error.what());
    stop();
  }
  return Reply::kGoOn;
}

Tracer::Reply Follower::on_followed_event(RunningFrame* frame, Event event, PyObject* argument) {
  Frame& current = frames_.back();
  if (event == Event::kInstruction) return on_instruction(frame);
  if (event == Event::kEntry) {
    on_entry(frame);
  } else if (event == Event::kException) {
    current.has_stepped = true;
    if (current.awaited == Action::Kind::kImports) throw Unproved("tries an import that fails");
    if (current.awaited != Action::Kind::kNothing) on_result(current, nullptr);
  } else if (frames_.size() > 1) {
    if (!current.has_stepped) throw Unproved("runs code that cannot be followed");
    // An operator would take such a float for a constant.
    if (current.trusted_depth != 0 && read_numbers_.is_one(argument))
      throw Unproved(std::string(pytorch::kReadsValues));
    trusted_depth_ = current.trusted_depth;
    trusted_role_ = Role::kDispatch;
    frames_.pop_back();
  }
  return Reply::kGoOn;
}

const Follower::Known& Follower::know(RunningFrame* frame) {
  PyCodeObject* code = code_of(frame);
  const auto found = codes_.find(code);
  if (found != codes_.end()) return found->second;
  const nb::object role = policy_.attr("role_of")(nb::handle(reinterpret_cast<PyObject*>(code)));
  const Known known{Code::of(code), Role(nb::cast<int>(role)), globals_of(frame),
                    builtins_of(frame)};
  return codes_.emplace(code, known).first->second;
}

// Whether its later runs can show nothing new. That is so if it loads a global, or an attribute of
// a module that is named so, or if it has no action and is never given as a place.
bool Follower::is_settled(Frame& current, RunningFrame* frame, const Action& action) {
  using enum Action::Kind;
  if (reach_.may_have_rebound) trace_all_instructions();
  const Code& code = *current.known->code;
  if (!code.may_go_unseen(frame)) return false;
  if (action.kind == kNothing) return current.known->role != Role::kUsers;
  if (action.writes || !mutables_.is_empty() || !new_globals_.empty()) return false;
  const bool is_in_module = action.kind == kReadsAttribute && PyModule_CheckExact(action.object) &&
                            current.settled_at && code.follows(frame, *current.settled_at) &&
                            PyDict_GetItem(PyModule_GetDict(action.object), action.name) != nullptr;
  if (action.kind != kUsesGlobal && !is_in_module) return false;
  current.settled_at = position_of(frame);
  return true;
}

void Follower::on_entry(RunningFrame* frame) {
  const auto trust = [&](Role role) {
    trace_instructions(frame, false);
    trusted_depth_ = 1;
    trusted_role_ = role;
  };
  // Later calls find the answer in the cache, so what fills it is no part of them.
  if (Frame& asker = frames_.back(); asker.question.is_valid()) {
    asker.calls_before_miss = asker.calls_before_miss.value_or(take_.call_count());
    trust(Role::kTrusted);
    return;
  }
  const Known& known = know(frame);
  const Role role = known.role;
  PyObject* self = argument_of(frame, 0);
  reach_.next_use = NextUse::kAny;
  if (role == Role::kModuleGetattr) reach_.read_from_module(self, argument_of(frame, 1));
  if (role == Role::kTrusted || role == Role::kModuleGetattr || role == Role::kMaker ||
      role == Role::kDispatch) {
    if (!read_numbers_.all().empty())
      require_numbers_unseen(frames_.back(), {Look::Kind::kContents, arguments_of(frame)}, {});
    trust(role);
    return;
  }
  if (role == Role::kPassesOn) {
    trace_instructions(frame, false);
    frames_.push_back({.place = frames_.back().place, .has_stepped = true});
    return;
  }
  trace_instructions(frame, true);
  // Functions that share their code need not share their globals.
  if (known.globals != globals_of(frame) || known.builtins != builtins_of(frame))
    trace_all_instructions();
  frames_.push_back({&known, frames_.back().place});
  if (role == Role::kModuleCall) frames_.back().place.module = self;
  if (self != nullptr) reach_.guard_class(Py_TYPE(self));
  reach_.enter(function_of(frame));
  if (role == Role::kKernel)
    reach_.keep(policy_.attr("kernels_beside")(nb::handle(function_of(frame))).ptr());
}

void Follower::on_trusted_event(RunningFrame* frame, Event event, PyObject* argument) {
  // A custom operator's own Python is followed like any other.
  if (event == Event::kEntry && trusted_role_ == Role::kDispatch) {
    const Role role = know(frame).role;
    if (role == Role::kUsers || role == Role::kKernel) {
      const int depth = std::exchange(trusted_depth_, 0);
      on_entry(frame);
      frames_.back().trusted_depth = depth;
      return;
    }
  }
  if (event == Event::kEntry) {
    trace_instructions(frame, false);
    ++trusted_depth_;
  }
  if (event != Event::kExit || --trusted_depth_ != 0) return;
  if (trusted_role_ != Role::kMaker || argument == nullptr || !PyFunction_Check(argument)) return;
  reach_.note_new_function(argument);
  new_globals_.push_back(nb::borrow(PyFunction_GET_GLOBALS(argument)));
}

Tracer::Reply Follower::on_instruction(RunningFrame* frame) {
  Frame& current = frames_.back();
  if (current.known == nullptr) return Reply::kGoOn;
  current.has_stepped = true;
  const Code& code = *current.known->code;
  if (code.is_at_a_move(frame) && read_numbers_.all().empty()) return Reply::kNeverAgain;
  if (current.awaited != Action::Kind::kNothing) on_result(current, code.top_of_stack(frame));
  if (current.known->role == Role::kUsers) {
    current.place.code = code_of(frame);
    current.place.offset = static_cast<int>(2 * position_of(frame));
  }
  const Action action = code.next_action(frame);
  current.calls_python = false;
  if (action.kind != Action::Kind::kNothing) act(current, frame, action);
  if (!read_numbers_.all().empty()) require_numbers_unseen(current, code.next_look(frame), action);
  return is_settled(current, frame, action) ? Reply::kNeverAgain : Reply::kGoOn;
}

void Follower::require_numbers_unseen(const Frame& current, const Look& look,
                                      const Action& action) {
  bool looks = true;
  switch (look.kind) {
    case Look::Kind::kNothing:
      return;
    case Look::Kind::kAttribute:
      looks = read_numbers_.is_one(look.objects.back());
      break;
    case Look::Kind::kReturn:
      looks = frames_.size() > 2 && !frames_.end()[-2].calls_python;
      break;
    case Look::Kind::kCall: {
      static PyObject* const kAppend = find_in_class(&PyList_Type, nb::str("append").ptr());
      const bool appends = action.object == kAppend && !action.arguments.empty() &&
                           !reach_.is_old(action.arguments[0]);
      const bool is_identity = action.object == reinterpret_cast<PyObject*>(&PyFloat_Type) &&
                               action.arguments.size() == 1;
      looks = !current.calls_python && !appends && !is_identity;
      break;
    }
    case Look::Kind::kContents:
      break;
  }
  const auto is_old = [&](PyObject* object) {
    return THPVariable_Check(object) || reach_.is_old(object);
  };
  if (looks && read_numbers_.are_within(look.objects, is_old))
    throw Unproved(std::string(pytorch::kReadsValues));
}

nb::list Follower::read_numbers() const {
  nb::list all;
  for (std::size_t i = 0; i < read_numbers_.all().size(); ++i) {
    all.append(nb::make_tuple(read_numbers_.all()[i], take_.read_numbers[i]));
  }
  return all;
}

void Follower::on_result(Frame& current, PyObject* result) {
  const Action::Kind awaited = std::exchange(current.awaited, Action::Kind::kNothing);
  if (awaited == Action::Kind::kMakesFunction) {
    reach_.note_new_function(result);
    return;
  }
  take_.expects_number = false;
  if (take_.read_numbers.size() != read_numbers_.all().size()) {
    if (result == nullptr || !PyFloat_CheckExact(result))
      throw Unproved(std::string(pytorch::kReadsValues));
    read_numbers_.add(result);
    trace_all_instructions();
    return;
  }
  if (awaited == Action::Kind::kCalls && !current.question.is_valid()) return;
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

void Follower::use_global(RunningFrame* frame, const Action& action) {
  PyObject* name = action.name;
  PyObject* globals = globals_of(frame);
  const bool is_new = std::ranges::count(new_globals_, globals, &nb::object::ptr) != 0;
  if (action.writes) {
    reach_.may_have_rebound = true;
    if (!is_new) reach_.write_key(globals, name, action.deletes);
  } else if ((is_new ? PyDict_GetItem(globals, name) : reach_.use_key(globals, name)) == nullptr) {
    reach_.use_key(builtins_of(frame), name);
  }
}

void Follower::act(Frame& current, RunningFrame* frame, const Action& action) {
  using enum Action::Kind;
  reach_.is_starting_backward = current.known->role == Role::kBackward;
  reach_.may_load_globals = current.known->role == Role::kAnnotations;
  reach_.next_use = mutables_.is_empty() ? NextUse::kAny : current.known->code->next_use(frame);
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
      reach_.write_attribute(action.object, action.name, action.deletes);
      break;
    case kUsesGlobal:
      use_global(frame, action);
      break;
    case kUsesCell:
      reach_.use_cell(action);
      break;
    case kMatchesKind:
      reach_.guard_registrations();
      break;
    case kImports:
      watch_.add_key(PyImport_GetModuleDict(), action.name);
      [[fallthrough]];
    case kMakesFunction:
      current.awaited = action.kind;
      break;
    case kCalls: {
      auto [verdict, question] = reach_.call(action);
      if (current.known->role == Role::kUnwraps && action.arguments.empty()) question.reset();
      current.calls_python = !verdict;
      take_.expects_number = verdict == Verdict::kReadsNumber && action.arguments.size() == 1 &&
                             THPVariable_CheckExact(action.arguments[0]);
      if (question.is_valid() || take_.expects_number) current.awaited = kCalls;
      current.question = std::move(question);
      break;
    }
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
