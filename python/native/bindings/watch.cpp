#include "bindings/watch.hpp"

#include <bit>

namespace launcher::python {
namespace {

namespace nb = nanobind;

// Changes whenever a dict does. From Python 3.13, where an object's attributes can change behind
// its dict, there is none, and every dict is compared each time.
const std::uint64_t* version_of([[maybe_unused]] PyObject* container) {
#if PY_VERSION_HEX < 0x030D0000
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
  if (PyDict_Check(container)) return &reinterpret_cast<PyDictObject*>(container)->ma_version_tag;
#pragma GCC diagnostic pop
#endif
  return nullptr;
}

bool is_same(PyObject* a, PyObject* b) {
  if (a == b) return true;
  if (a == nullptr || b == nullptr || Py_TYPE(a) != Py_TYPE(b)) return false;
  if (PyFloat_CheckExact(a)) {
    return std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(a)) ==
           std::bit_cast<std::uint64_t>(PyFloat_AS_DOUBLE(b));
  }
  return (PyLong_CheckExact(a) || PyUnicode_CheckExact(a)) &&
         PyObject_RichCompareBool(a, b, Py_EQ) == 1;
}

// Null stands for an absent key or an empty cell.
template <typename Visit>
void for_each_item(PyObject* container, PyObject* key, const Visit& visit) {
  if (key != nullptr) {
    visit(PyDict_GetItem(container, key));
  } else if (PyCell_Check(container)) {
    visit(PyCell_GET(container));
  } else if (PyDict_Check(container)) {
    PyObject* name = nullptr;
    PyObject* value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(container, &position, &name, &value) != 0;) {
      visit(name);
      visit(value);
    }
  } else {
    for (const nb::handle item : nb::handle(container)) visit(item.ptr());
  }
}

}  // namespace

bool Watch::Entry::holds() {
  std::size_t count = 0;
  bool same = true;
  for_each_item(container.ptr(), key.ptr(), [&](PyObject* item) {
    same = same && count < items.size() && is_same(item, items[count].ptr());
    ++count;
  });
  if (!same || count != items.size()) return false;
  version_at = version_of(container.ptr());
  if (version_at != nullptr) version = *version_at;
  return true;
}

void Watch::remember(Entry entry) {
  for_each_item(entry.container.ptr(), entry.key.ptr(),
                [&](PyObject* item) { entry.items.push_back(nb::borrow(item)); });
  entries_.push_back(std::move(entry));
}

void Watch::add(nb::handle container) { remember({.container = nb::borrow(container)}); }

void Watch::add_key(const nb::dict& dict, nb::handle key) {
  remember({.container = dict, .key = nb::borrow(key)});
}

bool Watch::holds() {
  // A model has thousands of dicts, each in a cache line of its own.
  constexpr std::size_t kLookAhead = 16;
  for (std::size_t i = 0; i < entries_.size(); ++i) {
    if (i + kLookAhead < entries_.size()) __builtin_prefetch(entries_[i + kLookAhead].version_at);
    Entry& entry = entries_[i];
    const bool is_untouched = entry.version_at != nullptr && *entry.version_at == entry.version;
    if (!is_untouched && !entry.holds()) return false;
  }
  return true;
}

// A dict is split into its keys, so that those that did not change are still watched.
void Watch::split_changed_dicts() {
  for (Entry& entry : std::exchange(entries_, {})) {
    if (entry.key.is_valid() || !PyDict_Check(entry.container.ptr()) || entry.holds()) {
      entries_.push_back(std::move(entry));
      continue;
    }
    nb::dict before;
    for (std::size_t i = 0; i < entry.items.size(); i += 2) {
      before[entry.items[i]] = entry.items[i + 1];
      entries_.push_back({entry.container, entry.items[i], {entry.items[i + 1]}});
    }
    for (const auto [key, value] : nb::borrow<nb::dict>(entry.container)) {
      if (!before.contains(key))
        entries_.push_back({entry.container, nb::borrow(key), {nb::object()}});
    }
  }
}

nb::list Watch::drop_changed() {
  split_changed_dicts();
  nb::list changed;
  std::erase_if(entries_, [&](Entry& entry) {
    if (entry.holds()) return false;
    nb::list items;
    std::size_t position = 0;
    const auto take_old = [&] {
      if (entry.items[position].is_valid()) items.append(entry.items[position]);
    };
    for_each_item(entry.container.ptr(), entry.key.ptr(), [&](PyObject* item) {
      const bool had_one = position < entry.items.size();
      if (!had_one || !is_same(item, entry.items[position].ptr())) {
        if (had_one) take_old();
        if (item != nullptr) items.append(nb::handle(item));
      }
      ++position;
    });
    for (; position < entry.items.size(); ++position) take_old();
    nb::list before;
    for (const nb::object& item : entry.items) {
      if (item.is_valid()) before.append(item);
    }
    const nb::object key = entry.key.is_valid() ? entry.key : nb::none();
    changed.append(nb::make_tuple(entry.container, key, items, before));
    return true;
  });
  return changed;
}

int Watch::traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  if (!nb::inst_ready(self)) return 0;
  for (const Entry& entry : nb::inst_ptr<Watch>(self)->entries_) {
    Py_VISIT(entry.container.ptr());
    for (const nb::object& item : entry.items) Py_VISIT(item.ptr());
  }
  return 0;
}

int Watch::clear(PyObject* self) {
  const std::vector<Entry> dropped = std::exchange(nb::inst_ptr<Watch>(self)->entries_, {});
  return 0;
}

}  // namespace launcher::python
