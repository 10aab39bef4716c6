#include "bindings/hooks.hpp"

#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>
#include <c10/util/flat_hash_map.h>

#include "bindings/gates.hpp"
#include "bindings/live.hpp"
#include "cpython/entries.hpp"
#include "proof/census.hpp"

namespace launcher::python {
namespace {

using pytorch::Session;

constexpr int kOperatorsASample = 64;

struct Substitute {
  nb::object function;
  bool is_for_live_calls = false;
};

// All of it is under the GIL, and lasts as long as the process.
struct Hooks {
  static Hooks& get() {
    static Hooks& hooks = *new Hooks;
    return hooks;
  }

  ska::flat_hash_map<PyObject*, Substitute> substitutes;
  nb::object errand_class;
  nb::object call_name = nb::steal(PyUnicode_InternFromString("call"));
};

thread_local PyObject* current_parts = nullptr;
// Outside any session: the object that has the parts, and is told of what is none yet.
thread_local PyObject* ambient = nullptr;

std::uint64_t key_for(PyObject* function, PyObject* owner) {
  return (reinterpret_cast<std::uint64_t>(function) * 0x9E3779B97F4A7C15U +
          reinterpret_cast<std::uint64_t>(owner)) >>
         4U;
}

bool may_take_over() {
  return Session::is_possible() && !is_pool_open() &&
         torch::autograd::get_current_graph_task_id() < 0 && !has_foreign_evaluator();
}

PyObject* call_or_substitute(PyObject* function, PyObject* const* args, std::size_t flags,
                             PyObject* names) {
  if (const Session* session = Session::current(); session != nullptr && !session->is_paused()) {
    const auto& substitutes = Hooks::get().substitutes;
    const auto found = substitutes.find(function);
    if (found != substitutes.end() &&
        (session->listener() != nullptr || (found->second.is_for_live_calls && may_take_over()))) {
      return PyObject_Vectorcall(found->second.function.ptr(), args, flags, names);
    }
  }
  return call_unhooked(function, args, flags, names);
}

// Runs the function as the part asks, with no frame of ours between it and its caller.
nb::object run_errand(const nb::object& errand, c10::function_ref<PyObject*()> plain) {
  nb::object result;
  const auto run = [&] {
    result = nb::steal(plain());
    if (!result.is_valid()) throw nb::python_error();
  };
  const nb::object live = errand.attr("live");
  const nb::object finish = errand.attr("finish");
  try {
    if (live.is_none()) {
      run();
    } else {
      const nb::object follower = errand.attr("follower");
      run_live(nb::cast<const Live&>(live), nb::cast<Follower*>(follower), run);
    }
  } catch (...) {
    if (!finish.is_none()) finish();
    throw;
  }
  if (!finish.is_none()) finish(result);
  return result;
}

nb::object call_part(nb::handle part, PyObject* function, PyObject* const* args, std::size_t flags,
                     PyObject* names) {
  const Py_ssize_t count = PyVectorcall_NARGS(flags);
  nb::object answer;
  {
    const nb::object positional = nb::steal(PyTuple_New(count));
    for (Py_ssize_t i = 0; i < count; ++i)
      PyTuple_SET_ITEM(positional.ptr(), i, Py_NewRef(args[i]));
    nb::dict keywords;
    for (Py_ssize_t i = 0; names != nullptr && i < PyTuple_GET_SIZE(names); ++i) {
      keywords[PyTuple_GET_ITEM(names, i)] = nb::handle(args[count + i]);
    }
    answer = part.attr(Hooks::get().call_name)(positional, keywords);
  }
  if (!answer.type().is(Hooks::get().errand_class)) return answer;
  return run_errand(answer, [&] { return call_or_substitute(function, args, flags, names); });
}

nb::object find_part(PyObject* function, PyObject* owner, bool is_in_session) {
  PyObject* found = current_parts != nullptr
                        ? PyDict_GetItem(current_parts, nb::int_(key_for(function, owner)).ptr())
                        : nullptr;
  if (found != nullptr) return may_take_over() ? nb::borrow(found) : nb::none();
  if (is_in_session || ambient == nullptr || owner == nullptr || !may_take_over())
    return nb::none();
  return nb::handle(ambient).attr("meet")(nb::handle(function), nb::handle(owner));
}

PyObject* on_call(PyObject* function, PyObject* const* args, std::size_t flags, PyObject* names) {
  const Session* session = Session::current();
  if (session != nullptr ? current_parts != nullptr && session->listener() == nullptr
                         : ambient != nullptr) {
    try {
      PyObject* owner = owner_among(PyVectorcall_NARGS(flags) != 0 ? args[0] : nullptr);
      if (const nb::object part = find_part(function, owner, session != nullptr); !part.is_none()) {
        return call_part(part, function, args, flags, names).release().ptr();
      }
    } catch (...) {
      raise_in_python();
      return nullptr;
    }
  }
  return call_or_substitute(function, args, flags, names);
}

void hook(nb::handle function) {
  if (!PyFunction_Check(function.ptr()))
    throw nb::type_error("only a Python function can be hooked");
  set_entry(function.ptr(), on_call);
}

std::unique_ptr<at::ObserverContext> on_sampled_operator(const at::RecordFunction& /*call*/) {
  if (ambient == nullptr || Session::current() != nullptr || !Session::is_possible())
    return nullptr;
  const nb::gil_scoped_acquire locked;
  if (has_foreign_evaluator() || PyErr_Occurred() != nullptr) return nullptr;
  nb::list functions;
  for (nb::object frame = nb::borrow(reinterpret_cast<PyObject*>(PyEval_GetFrame()));
       frame.is_valid();) {
    auto* object = reinterpret_cast<PyFrameObject*>(frame.ptr());
    RunningFrame* running = running_frame(object);
    PyObject* owner = owner_among(first_argument_of(running));
    if (PyObject* function = function_of(running)) {
      functions.append(
          nb::make_tuple(nb::handle(function), owner != nullptr ? nb::handle(owner) : nb::none()));
    }
    frame = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetBack(object)));
  }
  try {
    nb::handle(ambient).attr("sample")(functions);
  } catch (nb::python_error& error) {
    if (error.matches(PyExc_KeyboardInterrupt)) PyErr_SetInterrupt();
  }
  return nullptr;
}

nb::object without_parts(const nb::callable& function, const nb::args& args) {
  const WithParts none(nb::none(), false);
  const auto restore =
      c10::make_scope_exit([earlier = std::exchange(ambient, nullptr)] { ambient = earlier; });
  return function(*args);
}

// Takes over this thread's calls for as long as it is open.
class Ambient {
 public:
  Ambient(nb::object finder, nb::handle parts)
      : finder_(std::move(finder)), earlier_(std::exchange(ambient, finder_.ptr())) {
    parts_.emplace(parts, true);
    sampler_ = at::addThreadLocalCallback(at::RecordFunctionCallback(on_sampled_operator)
                                              .scopes({at::RecordScope::FUNCTION})
                                              .samplingProb(1.0 / kOperatorsASample));
  }

  Ambient(const Ambient&) = delete;
  Ambient& operator=(const Ambient&) = delete;
  // An interrupt may have kept Python from closing it.
  ~Ambient() {
    if (ambient == finder_.ptr()) close();
  }

  void close() {
    if (!parts_) return;
    at::removeCallback(sampler_);
    parts_.reset();
    ambient = earlier_;
    finder_.reset();
  }

 private:
  nb::object finder_;
  PyObject* earlier_;
  std::optional<WithParts> parts_;
  at::CallbackHandle sampler_ = 0;
};

}  // namespace

WithParts::WithParts(nb::handle parts, bool has_functions)
    : earlier_(std::exchange(current_parts, parts.is_none() ? nullptr : parts.ptr())),
      has_functions_(has_functions) {
  if (has_functions_) honour_entries(true);
}

WithParts::~WithParts() {
  if (has_functions_) honour_entries(false);
  current_parts = earlier_;
}

void bind_hooks(nb::module_& module) {
  module.def("install_hooks", [](nb::handle owner_classes, nb::object errand_class) {
    set_owner_classes(owner_classes);
    Hooks::get().errand_class = std::move(errand_class);
  });
  module.attr("OPERATORS_A_SAMPLE") = kOperatorsASample;
  module.def("hook", &hook);
  module.def(
      "part_key",
      [](nb::handle function, nb::handle owner) {
        return key_for(function.ptr(), owner.is_none() ? nullptr : owner.ptr());
      },
      nb::arg(), nb::arg().none());
  module.def("substitute", [](nb::handle function, nb::object other, bool is_for_live_calls) {
    hook(function);
    Hooks::get().substitutes[function.inc_ref().ptr()] = {std::move(other), is_for_live_calls};
  });
  module.def("without_parts", &without_parts);
  module.def("is_in_session", [] { return Session::current() != nullptr; });
  nb::class_<Ambient>(module, "Ambient")
      .def(nb::init<nb::object, nb::handle>())
      .def("close", &Ambient::close);
}

}  // namespace launcher::python
