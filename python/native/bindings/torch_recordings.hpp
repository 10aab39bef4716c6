#pragma once

#include <nanobind/nanobind.h>

namespace launcher::python {

/// Adds Recording, Flight and Program.
void bind_recordings(nanobind::module_& module);

}  // namespace launcher::python
