#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "launcher/array.hpp"

namespace launcher::python {

/// Any array that speaks DLPack or the buffer protocol.
using AnyArray = nanobind::ndarray<nanobind::ro>;
using WritableArray = nanobind::ndarray<>;

/// These throw kInvalidArgument, with the cause.
AnyArray import_array(nanobind::handle object);
WritableArray import_writable(nanobind::handle object);

/// Pinned memory counts, which some libraries give as a device of its own.
bool is_on_host(const AnyArray& array);

/// Throws kInvalidArgument if it has gaps, or a type that the launcher lacks.
TensorType type_of(const AnyArray& array);

/// The same bytes, which `array` must keep alive. Throws kInvalidArgument unless they are on the
/// host.
Array borrow(const AnyArray& array);

/// The same bytes as a NumPy array, or for bfloat16 as an object with `__dlpack__`.
nanobind::object to_python(const Array& array);

}  // namespace launcher::python
