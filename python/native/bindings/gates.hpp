// Native functions that reach memory, streams, generators or settings without the dispatcher are
// given a gate: what is queued is launched before they run. A gate is put in the function object
// itself, so it does not matter who has a reference to that, or since when.
#pragma once

#include <nanobind/nanobind.h>

namespace launcher::python {

void bind_gates(nanobind::module_& module);

/// Whether the user has sent allocations to a pool of their own, which the lane's would miss.
bool is_pool_open() noexcept;

/// Sets Python's error for the exception in flight, as PyTorch would.
void raise_in_python() noexcept;

}  // namespace launcher::python
