// Takes over calls of chosen Python functions, with no change that Python can see: to replay a part
// of a live call, or to run a function of ours instead. The stub file documents it.
#pragma once

#include <nanobind/nanobind.h>

namespace launcher::python {

/// For a scope, and this thread: the parts whose calls are taken over. It is None, or a dict.
class WithParts {
 public:
  WithParts(nanobind::handle parts, bool has_functions);
  WithParts(const WithParts&) = delete;
  WithParts& operator=(const WithParts&) = delete;
  ~WithParts();

 private:
  PyObject* earlier_;
  bool has_functions_;
};

void bind_hooks(nanobind::module_& module);

}  // namespace launcher::python
