#pragma once

#include <nanobind/nanobind.h>

#include <span>
#include <vector>

namespace launcher::python {

/// The floats that a call has read from tensors. A replay can read them at its end, provided that
/// the call only passes them on, returns them or stores them. Each is known by its identity.
class ReadNumbers {
 public:
  void add(PyObject* number) { all_.push_back(nanobind::borrow(number)); }
  [[nodiscard]] const std::vector<nanobind::object>& all() const noexcept { return all_; }
  [[nodiscard]] bool is_one(PyObject* object) const;

  /// Whether native code that is given the objects could find one of the floats. Some may be null.
  /// What `is_old` holds for has none in it.
  template <typename IsOld>
  [[nodiscard]] bool are_within(std::span<PyObject* const> objects, const IsOld& is_old) const {
    std::vector<PyObject*> waiting(objects.begin(), objects.end());
    for (std::size_t seen = 0; !waiting.empty(); ++seen) {
      PyObject* object = waiting.back();
      waiting.pop_back();
      if (is_one(object) || seen == kMostObjects) return true;
      if (object != nullptr && !is_old(object)) add_parts(object, waiting);
    }
    return false;
  }

 private:
  static constexpr std::size_t kMostObjects = 4096;

  static void add_parts(PyObject* object, std::vector<PyObject*>& parts);

  std::vector<nanobind::object> all_;
};

}  // namespace launcher::python
