#pragma once

#include <nanobind/nanobind.h>

#include "torch/trace.hpp"

namespace launcher::python {

/// Reads a launcher.torch._trace.Trace. The result holds no Python object. Raises TypeError for an
/// argument of a kind that it cannot keep.
pytorch::Trace to_trace(nanobind::handle source);

}  // namespace launcher::python
