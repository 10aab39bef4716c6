#include "proof/census.hpp"

namespace launcher::python {
namespace {

namespace nb = nanobind;

PyObject* owner_classes = nullptr;

nb::object weakly(const nb::object& object) {
  if (!object.is_valid()) return nb::none();
  nb::object reference = nb::steal(PyWeakref_NewRef(object.ptr(), nullptr));
  if (!reference.is_valid()) throw nb::python_error();
  return reference;
}

}  // namespace

void set_owner_classes(nb::handle classes) { owner_classes = nb::tuple(classes).release().ptr(); }

PyObject* owner_among(PyObject* first_argument) {
  if (first_argument == nullptr) return nullptr;
  for (PyObject* kind : items_of_tuple(owner_classes)) {
    if (PyObject_TypeCheck(first_argument, reinterpret_cast<PyTypeObject*>(kind)) != 0)
      return first_argument;
  }
  return nullptr;
}

void Census::enter(RunningFrame* frame, std::size_t operators) {
  ++events_;
  open_.push_back({nb::borrow(function_of(frame)),
                   nb::borrow(owner_among(first_argument_of(frame))), operators});
}

void Census::leave(std::size_t operators) {
  if (open_.size() == 1) return;
  const Open call = std::move(open_.back());
  open_.pop_back();
  if (operators - call.operators_before < kLeastOperators || !PyFunction_Check(call.function.ptr()))
    return;
  nb::object& siblings = open_.back().inner;
  if (!siblings.is_valid()) siblings = nb::list();
  nb::borrow<nb::list>(siblings).append(
      nb::make_tuple(weakly(call.function), weakly(call.owner), operators - call.operators_before,
                     call.is_blamed, call.inner.is_valid() ? call.inner : nb::list()));
  ++found_;
}

void Census::blame() {
  for (Open& call : open_) call.is_blamed = true;
}

nb::list Census::close(std::size_t operators) {
  blame();
  while (open_.size() != 1) leave(operators);
  return open_[0].inner.is_valid() ? nb::borrow<nb::list>(open_[0].inner) : nb::list();
}

}  // namespace launcher::python
