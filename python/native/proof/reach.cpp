#include "proof/reach.hpp"

#include <nanobind/stl/string.h>

#include <algorithm>

namespace launcher::python {
namespace {

constexpr std::size_t kMaxOldObjects = 200'000;
// Guarding a larger container on every call would cost more than replaying saves.
constexpr Py_ssize_t kMaxItems = 20'000;

bool is_atom(PyObject* object) {
  return object == Py_None || PyBool_Check(object) || PyLong_CheckExact(object) ||
         PyFloat_CheckExact(object) || PyUnicode_CheckExact(object);
}

bool is_field(PyObject* attribute) {
  return Py_IS_TYPE(attribute, &PyGetSetDescr_Type) || Py_IS_TYPE(attribute, &PyMemberDescr_Type);
}

PyObject* as_object(PyTypeObject* type) { return reinterpret_cast<PyObject*>(type); }
PyTypeObject* as_type(PyObject* object) { return reinterpret_cast<PyTypeObject*>(object); }

nb::tuple tuple_of(std::span<PyObject* const> items) {
  nb::list list;
  for (PyObject* item : items) list.append(nb::handle(item));
  return nb::tuple(list);
}

int collect(PyObject* part, void* found) {
  static_cast<std::vector<nb::object>*>(found)->push_back(nb::borrow(part));
  return 0;
}

}  // namespace

Reach::Reach(Watch& watch, nb::handle policy, nb::handle arguments, Listeners listeners)
    : watch_(watch), policy_(nb::borrow(policy)), listeners_(std::move(listeners)) {
  for (const nb::handle argument : arguments) arguments_.insert(argument.ptr());
  std::vector<nb::object> unused;
  for (const nb::handle question : policy.attr("ALWAYS_ASKED"))
    guard_answer(question, nb::tuple(), unused);
}

Nature Reach::nature_of(PyTypeObject* type) {
  auto found = natures_.find(type);
  if (found == natures_.end()) {
    const nb::object nature = policy_.attr("nature_of")(nb::handle(as_object(native_base(type))));
    found =
        natures_
            .emplace(type, std::pair(nb::borrow(as_object(type)), Nature(nb::cast<int>(nature))))
            .first;
  }
  return found->second.second;
}

Verdict Reach::verdict_on(PyObject* native) {
  // A bound method is made anew each time, and has what its descriptor has.
  const void* key = native;
  if (PyCFunction_Check(native)) key = reinterpret_cast<PyCFunctionObject*>(native)->m_ml;
  auto found = verdicts_.find(key);
  if (found == verdicts_.end()) {
    const nb::handle base = PyType_Check(native) ? as_object(native_base(as_type(native))) : native;
    const auto verdict = Verdict(nb::cast<int>(policy_.attr("verdict_on")(base)));
    found = verdicts_.emplace(key, std::pair(nb::borrow(native), verdict)).first;
  }
  return found->second.second;
}

Verdict Reach::require_allowed(PyObject* native) {
  const Verdict verdict = verdict_on(native);
  if (verdict != Verdict::kImpure) return verdict;
  throw Unproved(nb::cast<std::string>(policy_.attr("reason_against")(nb::handle(native))));
}

bool Reach::is_old(PyObject* object) const {
  if (PyFunction_Check(object)) return !new_functions_.count(object);
  return PyType_Check(object) || PyModule_Check(object) || old_.count(object);
}

nb::list Reach::ids() const {
  nb::list all;
  for (const auto& [address, object] : old_) all.append(reinterpret_cast<std::uintptr_t>(address));
  return all;
}

void Reach::guard_class(PyTypeObject* type) {
  if (PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) != 0 || !guarded_.insert(type).second)
    return;
  if (!watch_.add_class(type)) throw Unproved(std::string("uses the class ") + type->tp_name);
}

void Reach::keep(PyObject* object) {
  if (object == nullptr || is_atom(object) || PyFunction_Check(object) || old_.count(object))
    return;
  std::vector<nb::object> found{nb::borrow(object)};
  while (!found.empty()) {
    const nb::object next = std::move(found.back());
    found.pop_back();
    if (!next.is_valid() || is_atom(next.ptr()) || PyFunction_Check(next.ptr()) ||
        !old_.emplace(next.ptr(), next).second) {
      continue;
    }
    if (old_.size() > kMaxOldObjects) throw Unproved("reaches too many objects to guard");
    guard(next.ptr(), found);
  }
}

void Reach::guard_answer(nb::handle callable, const nb::tuple& args,
                         std::vector<nb::object>& found) {
  found.push_back(nb::steal(PyObject_Call(callable.ptr(), args.ptr(), nullptr)));
  PyErr_Clear();
  watch_.add_answer(callable, args, nb::handle(), found.back());
}

// Adds to `found` what native code could take out of the object without our seeing it.
void Reach::guard(PyObject* object, std::vector<nb::object>& found) {
  PyTypeObject* type = Py_TYPE(object);
  guard_class(type);
  if (PyType_Check(object)) {
    guard_class(as_type(object));
    return;
  }
  const Nature nature = nature_of(type);
  if (PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) == 0 && nature != Nature::kTensor &&
      nature != Nature::kOpaque) {
    watch_.add_instance(object);
  }
  switch (nature) {
    case Nature::kOpaque:
      throw Unproved(std::string("reaches a ") + type->tp_name + ", whose state cannot be guarded");
    case Nature::kTensor:
      listeners_.on_tensor(object);
      break;
    case Nature::kContainer:
      if (PyTuple_Check(object)) {
        for (PyObject* item : items_of_tuple(object)) found.push_back(nb::borrow(item));
        break;
      }
      if (PyDict_Check(object) ? PyDict_GET_SIZE(object) > kMaxItems
                               : PyList_Check(object) && PyList_GET_SIZE(object) > kMaxItems) {
        throw Unproved(std::string("reaches a ") + type->tp_name + " that is too large to guard");
      }
      std::ranges::move(watch_.add_contents(object), std::back_inserter(found));
      break;
    case Nature::kNative:
      require_allowed(object);
      // A module's function is bound to no data of the user's.
      if (PyCFunction_Check(object) &&
          reinterpret_cast<PyCFunctionObject*>(object)->m_module != nullptr)
        break;
      [[fallthrough]];
    case Nature::kWrapper:
      if (const auto traverse = native_base(type)->tp_traverse) traverse(object, collect, &found);
      break;
    case Nature::kContextVariable:
      guard_answer(nb::handle(object).attr("get"), nb::tuple(), found);
      guard_answer(nb::handle(object).attr("get"), nb::make_tuple(nb::ellipsis()), found);
      break;
    case Nature::kValue:
    case Nature::kInstance:
      break;
  }
}

void Reach::enter(PyObject* function) {
  if (!PyFunction_Check(function) || !is_old(function) || !guarded_.insert(function).second) return;
  watch_.add_function(function);
  keep(PyFunction_GET_DEFAULTS(function));
  keep(PyFunction_GET_KW_DEFAULTS(function));
  if (PyObject* closure = PyFunction_GET_CLOSURE(function)) {
    for (PyObject* cell : items_of_tuple(closure)) old_cells_.insert(cell);
  }
}

PyObject* Reach::use_key(PyObject* dict, PyObject* key) {
  PyObject* value = watch_.add_key(dict, key);
  keep(value);
  return value;
}

void Reach::use_cell(PyObject* cell) {
  if (!old_cells_.count(cell) || !guarded_.insert(cell).second) return;
  keep(watch_.add_contents(cell).front().ptr());
}

void Reach::use_class_attribute(PyObject* object, PyObject* attribute) {
  if (attribute == nullptr || !is_field(attribute)) {
    keep(attribute);
    return;
  }
  const Verdict verdict = require_allowed(attribute);
  if (verdict == Verdict::kGradient) listeners_.on_gradient();
  if (verdict == Verdict::kGlobals && !may_load_globals)
    throw Unproved("uses a function's globals");
  if (verdict != Verdict::kAsked) return;
  if (arguments_.count(object)) throw Unproved("looks into an argument's attributes");
  if (!is_old(object)) return;
  std::vector<nb::object> found;
  guard_answer(nb::handle(attribute).attr("__get__"), nb::make_tuple(nb::handle(object)), found);
  keep(found.back().ptr());
}

void Reach::use_own_attribute(PyObject* object, PyObject* name, bool reads) {
  // Whether an argument has any is part of the call's signature.
  if (arguments_.count(object) && has_attributes(object)) {
    throw Unproved("uses a tensor argument that has attributes of its own");
  }
  if (!is_old(object)) return;
  keep(object);
  PyObject** dict = dict_slot(object);
  if (dict == nullptr) return;
  PyObject* value = watch_.add_key(*dict, name);
  if (reads) keep(value);
}

void Reach::read_attribute(PyObject* object, PyObject* name) {
  if (!PyUnicode_Check(name)) return;
  if (Py_IS_TYPE(object, &PySuper_Type)) {
    const nb::handle proxy(object);
    read_from_super(proxy.attr("__thisclass__").ptr(), proxy.attr("__self__").ptr(), name);
    return;
  }
  // What a method of such a value does is judged when it is called.
  if (nature_of(Py_TYPE(object)) == Nature::kValue &&
      native_base(Py_TYPE(object)) == Py_TYPE(object) && !is_field(object))
    return;
  guard_class(Py_TYPE(object));
  PyObject* attribute = find_in_class(Py_TYPE(object), name);
  if (PyType_Check(object)) {
    guard_class(as_type(object));
    if (PyObject* own = find_in_class(as_type(object), name);
        own != nullptr && (attribute == nullptr || !is_field(attribute))) {
      keep(own);
    } else {
      use_class_attribute(object, attribute);
    }
    return;
  }
  use_class_attribute(object, attribute);
  if (attribute != nullptr && is_field(attribute)) return;
  use_own_attribute(object, name, true);
  // A module's own __getattr__ is found in its dict.
  static PyObject* const kGetattr = PyUnicode_InternFromString("__getattr__");
  if (PyModule_Check(object) && PyDict_GetItem(PyModule_GetDict(object), name) == nullptr) {
    use_own_attribute(object, kGetattr, true);
  }
}

void Reach::read_from_super(PyObject* start, PyObject* object, PyObject* name) {
  const bool is_class =
      PyType_Check(object) && PyType_IsSubtype(as_type(object), as_type(start)) != 0;
  PyTypeObject* type = is_class ? as_type(object) : Py_TYPE(object);
  guard_class(type);
  const auto bases = items_of_tuple(type->tp_mro);
  auto base = std::ranges::find(bases, start);
  if (base == bases.end()) throw Unproved("uses super() in an unusual way");
  while (++base != bases.end()) {
    const nb::object own = nb::handle(*base).attr("__dict__");
    if (PyMapping_HasKey(own.ptr(), name) == 0) continue;
    use_class_attribute(object, nb::object(own[name]).ptr());
    return;
  }
}

void Reach::write_attribute(PyObject* object, PyObject* name) {
  if (!PyUnicode_Check(name)) return;
  guard_class(Py_TYPE(object));
  if (PyType_Check(object))
    throw Unproved(std::string("changes the class ") + as_type(object)->tp_name);
  PyObject* attribute = find_in_class(Py_TYPE(object), name);
  const bool has_field = attribute != nullptr && is_field(attribute);
  if (nature_of(Py_TYPE(object)) == Nature::kTensor &&
      (!has_field || verdict_on(attribute) != Verdict::kGradient)) {
    throw Unproved(std::string("sets .") + nb::str(name).c_str() + " of a tensor");
  }
  use_class_attribute(object, attribute);
  if (!has_field) use_own_attribute(object, name, false);
}

void Reach::read_from_module(PyObject* module, PyObject* name) {
  static const std::array kTables{PyUnicode_InternFromString("_parameters"),
                                  PyUnicode_InternFromString("_buffers"),
                                  PyUnicode_InternFromString("_modules")};
  if (module == nullptr || name == nullptr || !is_old(module)) return;
  for (PyObject* table_name : kTables) {
    PyObject* table = watch_.add_key(*dict_slot(module), table_name);
    if (table == nullptr) continue;
    if (!PyDict_CheckExact(table) && !PyODict_CheckExact(table)) {
      throw Unproved(std::string("reaches a ") + Py_TYPE(table)->tp_name +
                     ", whose state cannot be guarded");
    }
    if (use_key(table, name) != nullptr) return;
  }
}

void Reach::check_arguments(PyObject* callable, Verdict verdict, Arguments arguments) {
  const auto require = [&](bool is_allowed) {
    if (is_allowed) return;
    throw Unproved(nb::cast<std::string>(policy_.attr("reason_against")(nb::handle(callable))));
  };
  static PyObject* const kDict = PyUnicode_InternFromString("__dict__");
  switch (verdict) {
    case Verdict::kGetsAttribute:
    case Verdict::kSetsAttribute:
      require(arguments.size() >= 2);
      verdict == Verdict::kGetsAttribute ? read_attribute(arguments[0], arguments[1])
                                         : write_attribute(arguments[0], arguments[1]);
      break;
    case Verdict::kGetsDict:
      require(arguments.size() == 1);
      read_attribute(arguments[0], kDict);
      break;
    case Verdict::kCallsArguments:
      for (PyObject* argument : arguments) {
        if (PyType_Check(argument) || nature_of(Py_TYPE(argument)) == Nature::kNative) {
          const Verdict inner = require_allowed(argument);
          require(inner == Verdict::kPure || inner == Verdict::kTakesOne);
        }
      }
      break;
    case Verdict::kTakesIdentity:
      require(arguments.size() == 1 && !arguments_.count(arguments[0]));
      break;
    case Verdict::kTakesNone:
      require(arguments.size() == 1 && arguments[0] == Py_None);
      break;
    case Verdict::kTakesOne:
      require(arguments.size() == 1);
      break;
    case Verdict::kFormats:  // A field such as "{0.name}" reads an attribute.
      require(std::ranges::none_of(arguments,
                                   [&](PyObject* it) { return !is_atom(it) && is_old(it); }));
      break;
    default:
      break;
  }
}

nb::object Reach::call(const Action& action) {
  PyObject* callable = action.object;
  if (PyFunction_Check(callable)) return {};
  // The callable may hold some of its arguments.
  std::vector<nb::object> held;
  if (PyMethod_Check(callable) && PyFunction_Check(PyMethod_GET_FUNCTION(callable))) return {};
  const Nature nature = PyType_Check(callable) ? Nature::kNative : nature_of(Py_TYPE(callable));
  const bool is_plain_native =
      PyType_Check(callable) || Py_IS_TYPE(callable, &PyMethodDescr_Type) ||
      (PyCFunction_Check(callable) && verdict_on(callable) != Verdict::kFormats);
  if (nature != Nature::kNative && nature != Nature::kWrapper) {
    static PyObject* const kCall = PyUnicode_InternFromString("__call__");
    guard_class(Py_TYPE(callable));
    PyObject* method = find_in_class(Py_TYPE(callable), kCall);
    if (method == nullptr || PyFunction_Check(method)) return {};
  }
  nb::object inner = nb::borrow(callable);
  std::vector<PyObject*> all;
  Arguments arguments = action.arguments;
  if (!is_plain_native) {
    const nb::object parts = policy_.attr("unwrap")(inner);
    inner = parts[0];
    for (const nb::handle part : parts[1]) all.push_back(held.emplace_back(nb::borrow(part)).ptr());
    all.insert(all.end(), arguments.begin(), arguments.end());
    arguments = all;
    if (inner.is_none()) return {};
  }
  const Verdict verdict = require_allowed(inner.ptr());
  if (verdict == Verdict::kPure) return {};
  const bool has_dict = action.keywords != nullptr && !PyTuple_Check(action.keywords);
  if (action.hides_arguments ||
      (has_dict && PyDict_GET_SIZE(action.keywords) != 0 && verdict != Verdict::kAsked)) {
    check_arguments(inner.ptr(), Verdict::kTakesOne, {});
  }
  check_arguments(inner.ptr(), verdict, arguments);
  if (verdict != Verdict::kAsked) return {};

  arguments = action.arguments;
  nb::dict keywords;
  if (has_dict) keywords.update(action.keywords);
  if (action.keywords != nullptr && !has_dict) {
    const Arguments names = items_of_tuple(action.keywords);
    for (std::size_t i = 0; i < names.size(); ++i)
      keywords[names[i]] = nb::handle(arguments.last(names.size())[i]);
    arguments = arguments.first(arguments.size() - names.size());
  }
  const auto is_passing = [&](nb::handle given) {
    return nature_of(Py_TYPE(given.ptr())) == Nature::kTensor && !is_old(given.ptr());
  };
  if (std::ranges::any_of(arguments, is_passing)) throw Unproved("passes a tensor to a cache");
  return nb::make_tuple(nb::handle(callable), tuple_of(arguments), keywords);
}

}  // namespace launcher::python
