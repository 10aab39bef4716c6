// CPython's own description of a frame.
#pragma once

#include <Python.h>

// NOLINTNEXTLINE(*-identifier-naming, *-reserved-*)
#define Py_BUILD_CORE
#include <internal/pycore_frame.h>
#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe_structs.h>
#endif
#undef Py_BUILD_CORE
