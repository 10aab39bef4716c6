#include "proof/reach.hpp"

#include <nanobind/stl/string.h>

#include <algorithm>

namespace launcher::python {
namespace {

constexpr std::size_t kMaxOldObjects = 200'000;
constexpr std::size_t kUsualObjects = 1024;
// Guarding a larger container on every call would cost more than replaying saves.
constexpr Py_ssize_t kMaxItems = 20'000;
// Of the answers that hold for every call.
constexpr std::size_t kMaxRemembered = 8192;

bool is_field(PyObject* attribute) {
  return Py_IS_TYPE(attribute, &PyGetSetDescr_Type) || Py_IS_TYPE(attribute, &PyMemberDescr_Type);
}

PyObject* as_object(PyTypeObject* type) { return reinterpret_cast<PyObject*>(type); }
PyTypeObject* as_type(PyObject* object) { return reinterpret_cast<PyTypeObject*>(object); }

// A function of a native module, or a member of a static class. It holds nothing of the user's.
bool is_lasting(PyObject* native) {
  if (PyCFunction_Check(native))
    return reinterpret_cast<PyCFunctionObject*>(native)->m_module != nullptr;
  return (is_field(native) || Py_IS_TYPE(native, &PyMethodDescr_Type)) &&
         PyType_HasFeature(PyDescr_TYPE(native), Py_TPFLAGS_HEAPTYPE) == 0;
}

PyObject* setattr_name() {
  static PyObject* const kName = PyUnicode_InternFromString("__setattr__");
  return kName;
}

bool is_of_a_module(PyObject* container) {
  static PyObject* const kName = PyUnicode_InternFromString("__name__");
  static PyObject* const kBuiltins = PyUnicode_InternFromString("__builtins__");
  return PyDict_Check(container) && PyDict_GET_SIZE(container) != 0 &&
         (PyDict_GetItem(container, kName) != nullptr ||
          PyDict_GetItem(container, kBuiltins) != nullptr);
}

int collect(PyObject* part, void* found) {
  static_cast<std::vector<nb::object>*>(found)->push_back(nb::borrow(part));
  return 0;
}

}  // namespace

Reach::Reach(Watch& watch, Mutables& mutables, nb::handle policy, nb::handle arguments,
             nb::handle opened, Listeners listeners)
    : watch_(watch),
      mutables_(mutables),
      policy_(nb::borrow(policy)),
      listeners_(std::move(listeners)) {
  old_.reserve(kUsualObjects);
  for (const nb::handle argument : arguments) arguments_.insert(argument.ptr());
  for (const nb::handle container : opened) {
    opened_.emplace(container.ptr(), false);
    may_have_rebound |= is_of_a_module(container.ptr());
  }
}

PyObject* Reach::buffers_name() {
  static PyObject* const kName = PyUnicode_InternFromString("_buffers");
  return kName;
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
  static auto& lasting = *new decltype(verdicts_);
  auto& verdicts = is_lasting(native) && lasting.size() < kMaxRemembered ? lasting : verdicts_;
  auto found = verdicts.find(key);
  if (found == verdicts.end()) {
    const nb::handle base = PyType_Check(native) ? as_object(native_base(as_type(native))) : native;
    const auto verdict = Verdict(nb::cast<int>(policy_.attr("verdict_on")(base)));
    found = verdicts.emplace(key, std::pair(nb::borrow(native), verdict)).first;
  }
  return found->second.second;
}

void Reach::refuse(PyObject* native) const {
  throw Unproved(nb::cast<std::string>(policy_.attr("reason_against")(nb::handle(native))));
}

Verdict Reach::require_allowed(PyObject* native) {
  const Verdict verdict = verdict_on(native);
  if (verdict == Verdict::kImpure) refuse(native);
  return verdict;
}

bool Reach::is_old(PyObject* object) const {
  if (PyFunction_Check(object)) return !new_functions_.count(object);
  return PyType_Check(object) || PyModule_Check(object) || old_.count(object);
}

nb::list Reach::ids() const {
  nb::list all;
  for (const auto& [address, object] : old_) all.append(reinterpret_cast<std::uintptr_t>(address));
  for (const auto& [address, is_reached] : opened_) {
    if (is_reached) all.append(reinterpret_cast<std::uintptr_t>(address));
  }
  for (PyObject* address : weakly_reached_) all.append(reinterpret_cast<std::uintptr_t>(address));
  return all;
}

void Reach::guard_class(PyTypeObject* type) {
  if (PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) != 0 || !guarded_.insert(type).second)
    return;
  if (!watch_.add_class(type)) throw Unproved(std::string("uses the class ") + type->tp_name);
  // No two classes, or states of one, have the same version.
  static auto& passed = *new ska::flat_hash_set<unsigned>;
  const unsigned version = type->tp_version_tag;
  if (passed.count(version)) return;
  PyTypeObject* native = native_base(type);
  for (const nb::handle name : policy_.attr("SPECIAL_METHODS")) {
    PyObject* method = find_in_class(type, name.ptr());
    if (method != find_in_class(native, name.ptr())) require_pure(method);
  }
  if (passed.size() == kMaxRemembered) passed.clear();
  passed.insert(version);
}

void Reach::keep(PyObject* object, NextUse use) {
  if (object == nullptr || is_atom(object) || PyFunction_Check(object) || old_.count(object))
    return;
  std::vector<nb::object> found{nb::borrow(object)};
  while (!found.empty()) {
    const nb::object next = std::move(found.back());
    found.pop_back();
    if (!next.is_valid() || is_atom(next.ptr()) || PyFunction_Check(next.ptr())) continue;
    if (const auto entry = opened_.find(next.ptr()); entry != opened_.end()) {
      entry->second = true;
      continue;
    }
    if (mutables_.reach(next.ptr(), std::exchange(use, NextUse::kAny)) ||
        !old_.emplace(next.ptr(), next).second)
      continue;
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
  // A weak reference is equal to any other to the same object, which tells arguments apart.
  if (PyWeakref_CheckRef(object)) weakly_reached_.insert(referent_of(object));
  const bool may_change_class =
      PyType_HasFeature(type, Py_TPFLAGS_IMMUTABLETYPE) == 0 || PyModule_Check(object);
  if (may_change_class && nature != Nature::kTensor && nature != Nature::kOpaque) {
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
      may_have_rebound |= is_of_a_module(object);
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
  PyObject* value = PyDict_GetItem(dict, key);
  // Another value than the first is one that the call has put there.
  if (!mutables_.read(dict, key, next_use) && watch_.add_key(dict, key) == value)
    keep(value, next_use);
  return value;
}

void Reach::write_key(PyObject* dict, PyObject* key, bool deletes) {
  may_have_rebound |= is_of_a_module(dict);
  if (deletes) use_key(dict, key);
  if (!mutables_.write(dict, key)) watch_.add_key(dict, key, false);
}

void Reach::use_cell(const Action& action) {
  PyObject* cell = action.object;
  if (!old_cells_.count(cell)) return;
  const bool reads = !action.writes || action.deletes;
  const bool is_read = reads && mutables_.read(cell, nullptr, next_use);
  if ((action.writes && mutables_.write(cell, nullptr)) || is_read) return;
  if (!first_in_cell_.count(cell))
    first_in_cell_[cell] = watch_.add_contents(cell, reads).front().ptr();
  if (reads && first_in_cell_[cell] == PyCell_GET(cell)) keep(PyCell_GET(cell), next_use);
}

void Reach::use_class_attribute(PyObject* object, PyObject* attribute) {
  if (attribute != nullptr && PyObject_TypeCheck(attribute, &PyProperty_Type)) {
    for (const char* accessor : {"fget", "fset", "fdel"})
      require_pure(nb::getattr(attribute, accessor).ptr());
  }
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

PyObject* Reach::own_attributes(PyObject* object) {
  if (!is_old(object)) return nullptr;
  keep(object);
  PyObject** dict = dict_slot(object);
  return dict != nullptr ? *dict : nullptr;
}

// Whether no code of the user's sees what is stored in an instance.
bool Reach::sets_plainly(PyTypeObject* type) const {
  PyObject* setter = find_in_class(type, setattr_name());
  return !PyFunction_Check(setter) || policy_.attr("MODULE_SETATTR").is(setter);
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
  // The names of an argument's own are part of the call's signature, but not their values.
  if (PyObject* added = arguments_.count(object) ? attributes_of(object) : nullptr;
      added != nullptr && PyDict_GetItem(added, name) != nullptr) {
    throw Unproved(std::string("reads .") + nb::str(name).c_str() +
                   ", which was set on a tensor argument");
  }
  PyObject* own = own_attributes(object);
  if (own == nullptr) return;
  // A descriptor, or a method that finds attributes, may look at the value on its way.
  static PyObject* const kGetattribute = PyUnicode_InternFromString("__getattribute__");
  if (next_use != NextUse::kAny &&
      ((attribute != nullptr && Py_TYPE(attribute)->tp_descr_get != nullptr) ||
       PyFunction_Check(find_in_class(Py_TYPE(object), kGetattribute)) ||
       !sets_plainly(Py_TYPE(object)))) {
    next_use = NextUse::kAny;
  }
  use_key(own, name);
  // A module's own __getattr__ is found in its dict.
  static PyObject* const kGetattr = PyUnicode_InternFromString("__getattr__");
  if (PyModule_Check(object) && PyDict_GetItem(PyModule_GetDict(object), name) == nullptr) {
    use_key(own, kGetattr);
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

void Reach::write_attribute(PyObject* object, PyObject* name, bool deletes, bool is_direct) {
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
  PyObject* own = has_field ? nullptr : own_attributes(object);
  // A __setattr__ or a property that is written in Python is followed.
  static PyObject* const kDelattr = PyUnicode_InternFromString("__delattr__");
  const bool is_diverted =
      (attribute != nullptr && Py_TYPE(attribute)->tp_descr_set != nullptr) ||
      (!is_direct &&
       PyFunction_Check(find_in_class(Py_TYPE(object), deletes ? kDelattr : setattr_name())));
  if (own != nullptr && !is_diverted) write_key(own, name, deletes);
}

void Reach::read_from_module(PyObject* module, PyObject* name) {
  static const std::array kTables{PyUnicode_InternFromString("_parameters"), buffers_name(),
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

}  // namespace launcher::python
