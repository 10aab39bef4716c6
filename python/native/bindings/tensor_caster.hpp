// Lets nanobind pass torch.Tensor.
#pragma once

#include <nanobind/nanobind.h>
#include <torch/csrc/autograd/python_variable.h>

namespace nanobind::detail {

template <>
struct type_caster<at::Tensor> {
  NB_TYPE_CASTER(at::Tensor, const_name("torch.Tensor"))

  template <typename Flags>
  bool from_python(handle source, Flags /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    if (PyObject_TypeCheck(source.ptr(), reinterpret_cast<PyTypeObject*>(THPVariableClass)) == 0) {
      return false;
    }
    value = THPVariable_Unpack(source.ptr());
    return true;
  }
  static handle from_cpp(const at::Tensor& tensor, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return THPVariable_Wrap(tensor);
  }
};

}  // namespace nanobind::detail
