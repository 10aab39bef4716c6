#include "proof/watch.hpp"

#include <algorithm>
#include <bit>

#include "cpython/objects.hpp"
#include "proof/caches.hpp"

namespace launcher::python {
namespace {

bool is_same(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (a == nullptr || b == nullptr || Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyFloat_CheckExact(a)) {
    return std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(a)) ==
           std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(b));
  }
  if (PyTuple_CheckExact(a) && PyTuple_GET_SIZE(a) == PyTuple_GET_SIZE(b)) {
    return std::ranges::equal(items_of_tuple(a), items_of_tuple(b), is_same);
  }
  return (PyLong_CheckExact(a) || PyUnicode_CheckExact(a) || PyBytes_CheckExact(a)) &&
         PyObject_RichCompareBool(a, b, Py_EQ) == 1;
}

// It goes around any method that a subclass overrides. For an OrderedDict it gives the keys.
template <typename Visit>
void for_each_item(PyObject* container, const Visit& visit) {
  if (PyCell_Check(container)) {
    visit(PyCell_GET(container));
  } else if (PyList_Check(container)) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(container); ++i)
      visit(PyList_GET_ITEM(container, i));
  } else {
    const nb::object items = nb::steal(native_base(Py_TYPE(container))->tp_iter(container));
    if (!items.is_valid()) throw nb::python_error();
    for (const nb::handle item : items) visit(item.ptr());
  }
}

template <typename Visit>
void for_each_pair(PyObject* dict, const Visit& visit) {
  PyObject* key = nullptr;
  PyObject* value = nullptr;
  for (Py_ssize_t position = 0; PyDict_Next(dict, &position, &key, &value) != 0;) visit(key, value);
}

// A model has thousands of these, each in a cache line of its own.
constexpr std::size_t kLookAhead = 16;
constexpr std::size_t kUsualKeys = 4;

nb::handle lasting(const char* module, const char* name) {
  return nb::object(nb::module_::import_(module).attr(name)).release();
}

nb::object abstract_token() {
  static const nb::handle kGetToken = lasting("abc", "get_cache_token");
  return kGetToken();
}

std::array<nb::object, 4> fields_of(PyTypeObject* type) {
  return {nb::borrow(nb::handle(reinterpret_cast<PyObject*>(type)).type()),
          nb::borrow(type->tp_mro), nb::steal(PyType_GetName(type)),
          nb::steal(PyType_GetQualName(type))};
}

// From Python 3.13 on, setting a class's names or its metaclass leaves its version as it is.
bool is_untouched(PyObject* type, unsigned version, const std::array<nb::object, 4>& fields) {
  const auto* own = reinterpret_cast<PyHeapTypeObject*>(type);
  if (own->ht_type.tp_version_tag != version) return false;
  return (own->ht_type.tp_flags & Py_TPFLAGS_HEAPTYPE) == 0 ||
         (nb::handle(type).type().is(fields[0]) && fields[2].is(own->ht_name) &&
          fields[3].is(own->ht_qualname));
}

}  // namespace

Watch::Watch(nb::object is_as_it_was) : is_as_it_was_(std::move(is_as_it_was)) {}

Watch::Dict& Watch::entry_for(PyObject* dict) {
  const auto [found, is_new] = dicts_by_address_.emplace(dict, dicts_.size());
  if (is_new) dicts_.push_back({.dict = nb::borrow(dict)});
  return dicts_[found->second];
}

PyObject* Watch::add_key(PyObject* dict, PyObject* key, bool is_read) {
  std::vector<Key>& some = entry_for(dict).some;
  for (const Key& known : some) {
    if (known.key.ptr() == key) return known.value.ptr();
  }
  if (some.empty()) some.reserve(kUsualKeys);
  some.push_back({nb::borrow(key), nb::borrow(PyDict_GetItem(dict, key)), is_read});
  return some.back().value.ptr();
}

std::vector<nb::object> Watch::add_contents(PyObject* container, bool is_read) {
  const bool is_dict = PyDict_Check(container);
  // Moving an item of an OrderedDict leaves the dict under it as it was.
  if (!is_dict || (PyODict_Check(container) && PyDict_GET_SIZE(container) > 1)) {
    Contents& entry = contents_.emplace_back(Contents{nb::borrow(container), {}, is_read});
    for_each_item(container, [&](PyObject* item) { entry.items.push_back(nb::borrow(item)); });
    if (!is_dict) return entry.items;
  }
  Dict& entry = entry_for(container);
  entry.is_whole = true;
  for_each_pair(container, [&](PyObject* key, PyObject* value) {
    entry.all.push_back(nb::borrow(key));
    entry.all.push_back(nb::borrow(value));
  });
  return entry.all;
}

bool Watch::add_class(PyTypeObject* type) {
  classes_.push_back(
      {nb::borrow(reinterpret_cast<PyObject*>(type)), assign_version(type), fields_of(type)});
  for (PyObject* base : items_of_tuple(type->tp_mro)) {
    auto* own = reinterpret_cast<PyTypeObject*>(base);
    if (PyType_HasFeature(own, Py_TPFLAGS_IMMUTABLETYPE) != 0 || class_dicts_.count(base)) continue;
    const nb::object copy = nb::steal(PyDict_Copy(own->tp_dict));
    if (!copy.is_valid()) throw nb::python_error();
    class_dicts_.emplace(base, copy);
  }
  return classes_.back().version != 0;
}

void Watch::add_descent(PyObject* type, PyObject* abstract) {
  static const nb::handle kIsSubclass = lasting("builtins", "issubclass");
  const std::array pair{type, abstract};
  const auto is_it = [&](const Answer& known) {
    return std::ranges::equal(items_of_tuple(known.args.ptr()), pair);
  };
  if (std::ranges::any_of(descents_, is_it)) return;
  if (descents_.empty()) abstract_token_ = abstract_token();
  const nb::object args = nb::make_tuple(nb::handle(type), nb::handle(abstract));
  const nb::object result = nb::steal(PyObject_Call(kIsSubclass.ptr(), args.ptr(), nullptr));
  if (!result.is_valid() && PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
  PyErr_Clear();
  descents_.push_back({nb::borrow(kIsSubclass), args, {}, result});
}

void Watch::add_instance(PyObject* object) {
  PyObject** dict_at = dict_slot(object);
  instances_.push_back({nb::borrow(object), nb::borrow(nb::handle(object).type()), dict_at,
                        nb::borrow(dict_at != nullptr ? *dict_at : nullptr)});
}

void Watch::add_function(PyObject* function) {
  functions_.push_back({nb::borrow(function), nb::borrow(PyFunction_GET_CODE(function)),
                        nb::borrow(PyFunction_GET_DEFAULTS(function)),
                        nb::borrow(PyFunction_GET_KW_DEFAULTS(function))});
}

void Watch::add_answer(nb::handle callable, nb::handle args, nb::handle kwargs, nb::handle result) {
  const bool is_known = std::ranges::any_of(answers_, [&](const Answer& other) {
    return other.callable.is(callable) && !other.kwargs.is_valid() && !kwargs.is_valid() &&
           is_same(other.args.ptr(), args.ptr()) && is_same(other.result.ptr(), result.ptr());
  });
  if (is_known) return;
  answers_.push_back(
      {nb::borrow(callable), nb::borrow(args), nb::borrow(kwargs), nb::borrow(result)});
}

bool Watch::Dict::holds_whole() const {
  if (static_cast<std::size_t>(2 * PyDict_GET_SIZE(dict.ptr())) != all.size()) return false;
  bool same = true;
  auto expected = all.begin();
  for_each_pair(dict.ptr(), [&](PyObject* key, PyObject* value) {
    same = same && is_same(key, expected[0].ptr()) && is_same(value, expected[1].ptr());
    expected += 2;
  });
  return same;
}

PyObject* Watch::Dict::difference() {
  for (const auto& [key, value, is_read] : some) {
    if (!is_same(PyDict_GetItem(dict.ptr(), key.ptr()), value.ptr())) return key.ptr();
  }
  if (is_whole && !holds_whole()) return dict.ptr();
  version_at = version_of_dict(dict.ptr());
  if (version_at != nullptr) version = *version_at;
  return nullptr;
}

bool Watch::Contents::holds() const {
  std::size_t count = 0;
  bool same = true;
  for_each_item(container.ptr(), [&](PyObject* item) {
    same = same && count < items.size() && is_same(item, items[count].ptr());
    ++count;
  });
  return same && count == items.size();
}

bool Watch::Answer::holds() const {
  HitsOnly asking;  // NOLINT(misc-const-correctness): a miss changes it.
  const nb::object now = nb::steal(PyObject_Call(callable.ptr(), args.ptr(), kwargs.ptr()));
  if (now.is_valid()) return !asking.has_missed && is_same(now.ptr(), result.ptr());
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
  PyErr_Clear();
  return !asking.has_missed && !result.is_valid();
}

// For when a version has changed, which any write to a class or to one of its bases does.
bool Watch::classes_hold() {
  for (const auto& [type, earlier] : class_dicts_) {
    if (!nb::cast<bool>(is_as_it_was_(nb::handle(type), earlier))) return false;
  }
  const auto are_same = [](const nb::object& a, const nb::object& b) {
    return is_same(a.ptr(), b.ptr());
  };
  return std::ranges::all_of(classes_, [&](Class& entry) {
    auto* type = reinterpret_cast<PyTypeObject*>(entry.type.ptr());
    const unsigned version = assign_version(type);
    const auto fields = fields_of(type);
    if (version == 0 || !std::ranges::equal(fields, entry.fields, are_same)) return false;
    entry.version = version;
    entry.fields = fields;
    return true;
  });
}

bool Watch::descents_hold() {
  if (descents_.empty()) return true;
  const nb::object token = abstract_token();
  if (is_same(token.ptr(), abstract_token_.ptr())) return true;
  if (!std::ranges::all_of(descents_, &Answer::holds)) return false;
  abstract_token_ = token;
  return true;
}

PyObject* Watch::difference() {
  for (std::size_t i = 0; i < dicts_.size(); ++i) {
    if (i + kLookAhead < dicts_.size()) __builtin_prefetch(dicts_[i + kLookAhead].version_at);
    Dict& entry = dicts_[i];
    if (entry.version_at != nullptr && *entry.version_at == entry.version) continue;
    if (PyObject* changed = entry.difference()) return changed;
  }
  for (std::size_t i = 0; i < instances_.size(); ++i) {
    if (i + kLookAhead < instances_.size()) {
      __builtin_prefetch(instances_[i + kLookAhead].object.ptr());
      __builtin_prefetch(static_cast<const void*>(instances_[i + kLookAhead].dict_at));
    }
    const auto& [object, type, dict_at, dict] = instances_[i];
    if (!object.type().is(type) || (dict_at != nullptr && *dict_at != dict.ptr()))
      return object.ptr();
  }
  for (const auto& [type, version, fields] : classes_) {
    if (!is_untouched(type.ptr(), version, fields) && !classes_hold()) return type.ptr();
  }
  for (const auto& [function, code, defaults, keyword_defaults] : functions_) {
    PyObject* now = function.ptr();
    if (PyFunction_GET_CODE(now) != code.ptr() ||
        !is_same(PyFunction_GET_DEFAULTS(now), defaults.ptr()) ||
        PyFunction_GET_KW_DEFAULTS(now) != keyword_defaults.ptr()) {
      return now;
    }
  }
  for (const Contents& entry : contents_) {
    if (!entry.holds()) return entry.container.ptr();
  }
  // These go last, since one may run the function behind a cache.
  for (const Answer& answer : answers_) {
    if (!answer.holds()) return answer.callable.ptr();
  }
  return descents_hold() ? nullptr : PyTuple_GET_ITEM(descents_[0].args.ptr(), 1);
}

bool Watch::holds() { return difference() == nullptr; }

std::string Watch::first_change() {
  PyObject* changed = difference();
  if (changed == nullptr) return {};
  if (PyUnicode_Check(changed)) return std::string("\"") + nb::str(changed).c_str() + '"';
  if (PyCell_Check(changed)) return "a variable of an enclosing function";
  if (PyType_Check(changed))
    return std::string("the class ") + reinterpret_cast<PyTypeObject*>(changed)->tp_name;
  return std::string("a ") + Py_TYPE(changed)->tp_name;
}

nb::list Watch::changes() {
  nb::list found;
  const auto add = [&](nb::handle holder, nb::handle key, std::span<const nb::object> held,
                       bool is_read) {
    nb::list items;
    for (const nb::object& item : held) {
      if (item.is_valid()) items.append(item);
    }
    found.append(nb::make_tuple(holder, key, items, is_read));
  };
  for (const Dict& entry : dicts_) {
    if (entry.is_whole && !entry.holds_whole()) add(entry.dict, nb::none(), entry.all, true);
    for (const auto& [key, value, is_read] : entry.some) {
      if (!is_same(PyDict_GetItem(entry.dict.ptr(), key.ptr()), value.ptr()))
        add(entry.dict, key, {&value, 1}, is_read);
    }
  }
  for (const Contents& entry : contents_) {
    if (!entry.holds()) add(entry.container, nb::none(), entry.items, entry.is_read);
  }
  return found;
}

int Watch::traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  int status = 0;
  const auto each = [&](const auto&... objects) {
    ((status = status == 0 && objects.is_valid() ? visit(objects.ptr(), arg) : status), ...);
  };
  const Watch& watch = *nb::inst_ptr<Watch>(self);
  for (const Dict& entry : watch.dicts_) {
    each(entry.dict);
    for (const Key& known : entry.some) each(known.key, known.value);
    std::ranges::for_each(entry.all, each);
  }
  for (const Contents& entry : watch.contents_) {
    each(entry.container);
    std::ranges::for_each(entry.items, each);
  }
  for (const Class& entry : watch.classes_) {
    each(entry.type);
    std::ranges::for_each(entry.fields, each);
  }
  for (const auto& [type, earlier] : watch.class_dicts_) each(earlier);
  each(watch.is_as_it_was_);
  for (const auto& [a, b, c, d] : watch.descents_) each(a, b, c, d);
  for (const Instance& entry : watch.instances_) each(entry.object, entry.type, entry.dict);
  for (const auto& [a, b, c, d] : watch.functions_) each(a, b, c, d);
  for (const auto& [a, b, c, d] : watch.answers_) each(a, b, c, d);
  return status;
}

int Watch::clear(PyObject* self) {
  const Watch dropped = std::exchange(*nb::inst_ptr<Watch>(self), Watch());
  return 0;
}

}  // namespace launcher::python
