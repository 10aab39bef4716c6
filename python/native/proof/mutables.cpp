#include "proof/mutables.hpp"

#include <algorithm>
#include <utility>

namespace launcher::python {

namespace nb = nanobind;

Mutables::Mutables(nb::handle given) {
  for (const nb::handle it : given) {
    const nb::object key = it.attr("key");
    all_.push_back({it.attr("holder"), key.is_none() ? nb::object() : key,
                    Kind(nb::cast<int>(it.attr("kind")))});
  }
}

Mutables::Mutable* Mutables::find(PyObject* holder, PyObject* key) {
  const auto found = std::ranges::find_if(all_, [&](const Mutable& it) {
    return it.holder.ptr() == holder &&
           (it.key.ptr() == key ||
            (it.key.is_valid() && key != nullptr && it.key.equal(nb::handle(key))));
  });
  return found == all_.end() ? nullptr : &*found;
}

void Mutables::require(bool is_allowed, const Mutable& it) {
  if (is_allowed) return;
  misused = &it - all_.data();
  throw Unproved(it.key.is_valid()
                     ? std::string("reads and changes \"") + nb::str(it.key).c_str() + '"'
                     : std::string("reads and changes a ") + Py_TYPE(it.holder.ptr())->tp_name);
}

bool Mutables::read(PyObject* holder, PyObject* key, NextUse use) {
  Mutable* it = find(holder, key);
  if (it == nullptr) return false;
  if (it->kind == Kind::kStored) require(it->is_written, *it);
  if (it->kind == Kind::kCounter) require(use == NextUse::kIncrement, *it);
  it->is_being_incremented = true;
  return true;
}

bool Mutables::write(PyObject* holder, PyObject* key) {
  Mutable* it = find(holder, key);
  if (it == nullptr) return false;
  if (it->kind == Kind::kCounter) require(std::exchange(it->is_being_incremented, false), *it);
  it->is_written = true;
  return true;
}

bool Mutables::reach(PyObject* container, NextUse use) {
  const auto found =
      std::ranges::find(all_, container, [](const Mutable& it) { return it.holder.ptr(); });
  if (found == all_.end()) return false;
  // A guard on all of a dict would cover the key that changes.
  require(found->kind == Kind::kLog && use == NextUse::kAppend, *found);
  return true;
}

std::vector<bool> Mutables::were_written() const {
  std::vector<bool> written;
  written.reserve(all_.size());
  for (const Mutable& it : all_) written.push_back(it.is_written);
  return written;
}

}  // namespace launcher::python
