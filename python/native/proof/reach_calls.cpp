// Judges the calls of native code that a followed call makes.
#include <algorithm>

#include "proof/caches.hpp"
#include "proof/reach.hpp"

namespace launcher::python {
namespace {

nb::tuple tuple_of(std::span<PyObject* const> items) {
  nb::list list;
  for (PyObject* item : items) list.append(nb::handle(item));
  return nb::tuple(list);
}

// Whether it is true of the object, or of a part that the object's hash depends on.
template <typename Test>
bool any_hashed(PyObject* object, const Test& test) {
  if (test(object)) return true;
  if (PyMethod_Check(object)) return any_hashed(PyMethod_GET_SELF(object), test);
  if (!PyTuple_Check(object) && !PyFrozenSet_CheckExact(object)) return false;
  const nb::object items =
      PyTuple_Check(object) ? nb::borrow(object) : nb::steal(PySequence_Tuple(object));
  return std::ranges::any_of(items_of_tuple(items.ptr()),
                             [&](PyObject* item) { return any_hashed(item, test); });
}

}  // namespace

void Reach::require_pure(PyObject* callable) {
  if (callable == nullptr || callable == Py_None || PyFunction_Check(callable)) return;
  const nb::object native = policy_.attr("unwrap")(nb::handle(callable))[0];
  if (native.is_none()) return;
  const Verdict verdict = verdict_on(native.ptr());
  if (verdict != Verdict::kPure && verdict != Verdict::kTakesOne) refuse(native.ptr());
}

void Reach::guard_registrations() {
  std::vector<nb::object> unused;
  guard_answer(nb::module_::import_("abc").attr("get_cache_token"), nb::tuple(), unused);
}

// Asking again must run no code of the user's, whose answers Python would not have kept.
void Reach::guard_subclass_test(PyObject* abstract, PyObject* type) {
  static PyObject* const kCheck = PyUnicode_InternFromString("__subclasscheck__");
  if (policy_.attr("SUBCLASS_CHECK").is(find_in_class(Py_TYPE(abstract), kCheck))) {
    watch_.add_descent(type, abstract);
  } else {
    guard_registrations();
  }
}

// The test goes by what the instance gives as its __class__, which a proxy makes up.
void Reach::guard_instance_test(PyObject* abstract, PyObject* instance) {
  static PyObject* const kClass = PyUnicode_InternFromString("__class__");
  static PyObject* const kGetattribute = PyUnicode_InternFromString("__getattribute__");
  PyTypeObject* type = Py_TYPE(instance);
  if (find_in_class(type, kClass) == find_in_class(&PyBaseObject_Type, kClass) &&
      Py_IS_TYPE(find_in_class(type, kGetattribute), &PyWrapperDescr_Type) &&
      !PyWeakref_CheckProxy(instance)) {
    guard_subclass_test(abstract, nb::handle(instance).type().ptr());
  } else {
    guard_registrations();
  }
}

void Reach::check_arguments(PyObject* callable, Verdict verdict, Arguments arguments) {
  const auto require = [&](bool is_allowed) {
    if (!is_allowed) refuse(callable);
  };
  static PyObject* const kDict = PyUnicode_InternFromString("__dict__");
  switch (verdict) {
    case Verdict::kGetsAttribute:
    case Verdict::kSetsAttribute:
      require(arguments.size() >= 2);
      verdict == Verdict::kGetsAttribute
          ? read_attribute(arguments[0], arguments[1])
          : write_attribute(arguments[0], arguments[1], arguments.size() == 2,
                            !PyCFunction_Check(callable));
      break;
    case Verdict::kSetsBuffer:
      if (PyObject* own = own_attributes(arguments[0]))
        write_key(watch_.add_key(own, buffers_name()), arguments[1], false);
      break;
    case Verdict::kWithoutGradients:
      require(std::ranges::none_of(arguments, listeners_.needs_gradient));
      break;
    case Verdict::kGetsDict:
      require(arguments.size() == 1);
      read_attribute(arguments[0], kDict);
      break;
    case Verdict::kCallsArguments:
      for (PyObject* argument : arguments) {
        if (PyCallable_Check(argument) != 0) require_pure(argument);
      }
      break;
    case Verdict::kTakesIdentity:
      require(arguments.size() == 1 && !any_hashed(arguments[0], [&](PyObject* part) {
                return arguments_.count(part) || opened_.count(part);
              }));
      break;
    case Verdict::kTakesNone:
      require(arguments.size() == 1 && arguments[0] == Py_None);
      break;
    case Verdict::kStartsBackward:
      require(is_starting_backward);
      break;
    case Verdict::kTestsInstance:
      require(arguments.size() == 2);
      guard_instance_test(arguments[0], arguments[1]);
      break;
    case Verdict::kTestsSubclass:
      require(arguments.size() == 2);
      if (PyType_Check(arguments[1])) guard_subclass_test(arguments[0], arguments[1]);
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

Reach::Called Reach::call(const Action& action) {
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
  if (verdict == Verdict::kPure) return {verdict};
  const bool has_dict = action.keywords != nullptr && !PyTuple_Check(action.keywords);
  if (action.hides_arguments ||
      (has_dict && PyDict_GET_SIZE(action.keywords) != 0 && verdict != Verdict::kAsked)) {
    refuse(inner.ptr());
  }
  check_arguments(inner.ptr(), verdict, arguments);
  if (verdict != Verdict::kAsked) return {verdict};
  const nb::object function =
      PyCFunction_Check(inner.ptr()) ? nb::none() : policy_.attr("cached_function")(inner);
  if (!function.is_none() && !watch_misses(function.ptr()))
    throw Unproved("uses a cache that cannot be asked without filling it");
  return {verdict, question_of(action)};
}

nb::object Reach::question_of(const Action& action) {
  const bool has_dict = action.keywords != nullptr && !PyTuple_Check(action.keywords);
  Arguments arguments = action.arguments;
  nb::dict keywords;
  if (has_dict) keywords.update(action.keywords);
  if (action.keywords != nullptr && !has_dict) {
    const Arguments names = items_of_tuple(action.keywords);
    for (std::size_t i = 0; i < names.size(); ++i)
      keywords[names[i]] = nb::handle(arguments.last(names.size())[i]);
    arguments = arguments.first(arguments.size() - names.size());
  }
  const auto is_passing = [&](PyObject* given) {
    return (nature_of(Py_TYPE(given)) == Nature::kTensor && !is_old(given)) || opened_.count(given);
  };
  if (any_hashed(nb::make_tuple(tuple_of(arguments), nb::tuple(keywords.values())).ptr(),
                 is_passing))
    throw Unproved("passes a tensor or an argument to a cache");
  return nb::make_tuple(nb::handle(action.object), tuple_of(arguments), keywords);
}

}  // namespace launcher::python
