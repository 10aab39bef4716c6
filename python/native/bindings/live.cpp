#include "bindings/live.hpp"

#include <ATen/SequenceNumber.h>
#include <c10/util/ScopeExit.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <torch/csrc/Exceptions.h>

#include "bindings/gates.hpp"
#include "bindings/hooks.hpp"
#include "bindings/tensor_caster.hpp"
#include "cpython/entries.hpp"
#include "cpython/frames.hpp"
#include "torch/calls/backward.hpp"
#include "torch/intercept/stretches.hpp"

namespace launcher::python {
namespace {

using pytorch::Session;
using pytorch::Tensors;

bool in_session(const Live& live, pytorch::Listener* listener, c10::function_ref<void()> work) {
  std::optional<Session> own;
  const std::uint64_t first_node = at::sequence_number::peek();
  Session& session =
      Session::current() != nullptr ? *Session::current() : own.emplace(*live.habits);
  const bool is_live = session.is_live();
  if (listener == nullptr) {
    work();
  } else {
    const auto restore = c10::make_scope_exit(
        [&, earlier = session.record_into(listener)] { session.record_into(earlier); });
    work();
  }
  if (!own || !is_live) return is_live;
  torch::PyWarningHandler warnings;
  try {
    session.finish(listener == nullptr);
  } catch (...) {
    warnings.set_in_exception();
    throw;
  }
  if (listener == nullptr || listener->is_refused()) live.habits->last_call = session.tally();
  pytorch::note_live_nodes(live.habits, first_node);
  return true;
}

nb::object call_eagerly(nb::handle function, const nb::tuple& args, const nb::dict& kwargs) {
  nb::object result = nb::steal(call_as_caller(function.ptr(), args.ptr(), kwargs.ptr()));
  if (!result.is_valid()) throw nb::python_error();
  return result;
}

nb::tuple call(const Live& live, nb::handle function, const nb::tuple& args, const nb::dict& kwargs,
               Follower* follower, nb::handle parts, bool has_functions) {
  const WithParts with_parts(parts, has_functions);
  nb::object result;
  const bool is_live =
      run_live(live, follower, [&] { result = call_eagerly(function, args, kwargs); });
  return nb::make_tuple(result, is_live);
}

nb::dict describe(const pytorch::Tally& tally) {
  nb::dict barriers;
  for (const auto& [cause, count] : tally.barriers)
    barriers[nb::str(cause.data(), cause.size())] = count;
  nb::dict facts;
  facts["deferred"] = tally.deferred;
  facts["first_sights"] = tally.first_sights;
  facts["in_parts"] = tally.in_parts;
  facts["in_stretches"] = tally.in_stretches;
  facts["launching_us"] = tally.launching / std::chrono::microseconds(1);
  facts["waiting_us"] = tally.waiting / std::chrono::microseconds(1);
  facts["odd"] = tally.odd;
  facts["barriers"] = barriers;
  return facts;
}

}  // namespace

bool run_live(const Live& live, Follower* follower, c10::function_ref<void()> work) {
  if (follower == nullptr) return in_session(live, nullptr, work);
  honour_entries(true);  // For the substitutes.
  const auto restore = c10::make_scope_exit([] { honour_entries(false); });
  return in_session(live, &follower->take(), [&] { follower->follow(work); });
}

void bind_live(nb::module_& module) {
  module.def("call_eagerly", &call_eagerly);
  module.def("can_intercept", [] { return Session::is_possible() && !is_pool_open(); });
  module.def("is_recording", [] {
    return Session::current() != nullptr && Session::current()->listener() != nullptr;
  });
  nb::class_<Live>(module, "Live")
      .def("__init__",
           [](Live* self, const std::string& mode, const std::string& fusion, bool may_give_up) {
             new (self) Live{std::make_shared<pytorch::Habits>(parse_mode(mode),
                                                               parse_fusion(fusion), may_give_up)};
           })
      .def("call", &call, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg().none(),
           nb::arg())
      .def("conclude",
           [](const Live& self, Follower& follower, const Tensors& outputs) {
             std::shared_ptr<pytorch::Recording> recording;
             in_session(self, &follower.take(),
                        [&] { recording = follower.take().conclude(outputs); });
             return recording;
           })
      .def("is_worth_a_call", [](const Live& self) { return self.habits->is_worth_a_call(); })
      .def("try_again", [](const Live& self) { self.habits->try_again(); })
      .def_prop_ro("has_given_up", [](const Live& self) { return self.habits->has_given_up(); })
      .def_prop_ro("last_call", [](const Live& self) { return describe(self.habits->last_call); })
      .def_prop_ro("last_backward",
                   [](const Live& self) { return describe(self.habits->last_backward); });
}

}  // namespace launcher::python
