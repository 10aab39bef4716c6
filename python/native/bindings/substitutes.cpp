#include "bindings/substitutes.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "bindings/tensor_caster.hpp"
#include "proof/follower.hpp"
#include "torch/intercept/session.hpp"
#include "torch/operators/own.hpp"

namespace launcher::python {
namespace {

using pytorch::Session;
using pytorch::Tensors;

// The count that all of an optimizer's steps have, which is then increased.
std::optional<double> count_steps(const Tensors& steps, int increase) {
  const auto is_ordinary = [](const at::Tensor& step) {
    return pytorch::is_plain(step) && step.is_cpu() && step.numel() == 1 && !step.is_inference() &&
           !step.is_neg() && !step.requires_grad() && step.scalar_type() == at::kFloat;
  };
  if (steps.empty() || !std::ranges::all_of(steps, is_ordinary)) return std::nullopt;
  if (Session* session = Session::current(); session != nullptr && !session->is_beside_all(steps)) {
    session->barrier("an optimizer's step");
  }
  const auto value_of = [](const at::Tensor& step) {
    return *static_cast<const float*>(step.const_data_ptr());
  };
  const float count = value_of(steps.front());
  if (std::cmp_not_equal(std::ranges::count(steps, count, value_of), steps.size()))
    return std::nullopt;
  const float next = count + static_cast<float>(increase);
  for (const at::Tensor& step : increase != 0 ? steps : Tensors()) {
    *static_cast<float*>(step.mutable_data_ptr()) = next;
    step.unsafeGetTensorImpl()->bump_version();
  }
  return next;
}

nb::object aside(const nb::callable& function, const nb::args& args) {
  Follower* follower = Follower::current();
  if (follower == nullptr) return function(*args);
  nb::object result;
  follower->look_away([&] { Session::current()->set_aside([&] { result = function(*args); }); });
  return result;
}

nb::tuple fresh_numbers(const at::Tensor& beside, const nb::callable& prelude) {
  const nb::object numbers = aside(prelude, nb::borrow<nb::args>(nb::tuple()));
  Follower* follower = Follower::current();
  if (follower == nullptr) return nb::make_tuple(numbers, nb::none());
  follower->preludes.append(prelude);
  return nb::make_tuple(numbers, follower->take().add_late_numbers(
                                     beside.device(), nb::cast<std::vector<double>>(numbers)));
}

}  // namespace

void bind_substitutes(nb::module_& module) {
  module.def("count_steps", &count_steps);
  module.def("can_update", &pytorch::can_update);
  module.def("may_fuse",
             [] { return Session::current() != nullptr && Session::current()->may_fuse(); });
  module.def("aside", &aside);
  module.def("fresh_numbers", &fresh_numbers);
  module.def(
      "set_buffer",
      [](nb::handle owner, nb::handle name, nb::handle value) {
        nb::handle(*dict_slot(owner.ptr()))["_buffers"][name] = value;
      },
      nb::arg(), nb::arg(), nb::arg().none());
}

}  // namespace launcher::python
