// What the functions that stand in for PyTorch's and Triton's need. The stub file documents it.
#pragma once

#include <nanobind/nanobind.h>

namespace launcher::python {

void bind_substitutes(nanobind::module_& module);

}  // namespace launcher::python
