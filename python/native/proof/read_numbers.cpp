#include "proof/read_numbers.hpp"

#include <algorithm>

#include "cpython/objects.hpp"

namespace launcher::python {

bool ReadNumbers::is_one(PyObject* object) const {
  return std::ranges::count(all_, object, &nanobind::object::ptr) != 0;
}

// An instance's attributes are reached only by instructions, which are all seen.
void ReadNumbers::add_parts(PyObject* object, std::vector<PyObject*>& parts) {
  const traverseproc traverse = native_base(Py_TYPE(object))->tp_traverse;
  if (traverse == nullptr || PyFunction_Check(object) || PyObject_IS_GC(object) == 0) return;
  const auto collect = [](PyObject* part, void* found) {
    static_cast<std::vector<PyObject*>*>(found)->push_back(part);
    return 0;
  };
  traverse(object, collect, &parts);
}

}  // namespace launcher::python
