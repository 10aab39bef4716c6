#pragma once

#include <nanobind/nanobind.h>

#include <vector>

#include "bindings/tensor_caster.hpp"

namespace launcher::python {

/// Tensors that stay out of Python, where each would cost an object on every call.
struct TensorList {
  std::vector<at::Tensor> tensors;
};

/// Adds attach() and Cut, the two things that reach into autograd's graph.
void bind_autograd(nanobind::module_& module);

}  // namespace launcher::python
