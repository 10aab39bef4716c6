#include "bindings/gates.hpp"

#include <ATen/dlpack.h>
#include <dlfcn.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>
#include <torch/csrc/Exceptions.h>
#include <torch/csrc/Storage.h>
#include <torch/csrc/autograd/python_cpp_function.h>
#include <torch/csrc/autograd/python_function.h>

#include <deque>

#include "bindings/tensor_caster.hpp"
#include "launcher/capture.hpp"
#include "launcher/error.hpp"
#include "torch/autograd/originals.hpp"
#include "torch/calls/backward.hpp"
#include "torch/compat/kernels.hpp"
#include "torch/operators/exposure.hpp"
#include "torch/operators/foreign.hpp"

namespace launcher::python {
namespace {

namespace nb = nanobind;
using pytorch::Lane;
using pytorch::Pause;
using pytorch::Session;

// The values are those of launcher/torch/compat/gates.py, which explains them.
enum class Role : std::uint8_t {
  kBarrier,
  kStop,
  kGivesAddress,
  kExports,
  kSynchronizes,
  kOpensPool,
  kClosesPool,
  kBackward,
  kRegisters,
  kWritesUnseen,
  kMakesAliases,
};

// Every kind of C function that Python calls takes at most four words, in registers.
using Word = void*;
using Function = PyObject* (*)(Word, Word, Word, Word);

struct Gate {
  Function inner = nullptr;
  Role role = Role::kBarrier;
  std::string cause;
};

constexpr std::size_t kMaxGates = 1024;
constexpr std::string_view kForeignCode = "native code outside PyTorch";

// All of it is under the GIL, and lasts as long as the process.
struct Gates {
  static Gates& get() {
    static Gates& gates = *new Gates;
    return gates;
  }

  std::deque<Gate> all;
  std::deque<PyMethodDef> methods;
  std::deque<PyGetSetDef> fields;
  std::unordered_map<PyTypeObject*, ternaryfunc> calls;
  std::unordered_map<const void*, bool> is_foreign;
  std::vector<std::string> trusted_files;
  std::vector<std::string> trusted_packages;
  ternaryfunc call_builtin = nullptr;
  std::array<DLPackExchangeAPI, 2> exchanges{};
  int open_pools = 0;
};

bool is_anything_live() { return Session::current() != nullptr || Lane::get().is_taken(); }

// These packages use an address at once, or only to tell storages apart.
bool may_caller_keep_address() {
  PyFrameObject* frame = PyEval_GetFrame();
  if (frame == nullptr) return true;
  const nb::object code = nb::steal(reinterpret_cast<PyObject*>(PyFrame_GetCode(frame)));
  PyObject* function = reinterpret_cast<PyCodeObject*>(code.ptr())->co_name;
  PyObject* module = PyDict_GetItemString(PyEval_GetGlobals(), "__name__");
  if (module == nullptr || !PyUnicode_Check(module) ||
      PyUnicode_CompareWithASCIIString(function, "__cuda_array_interface__") == 0) {
    return true;
  }
  const std::string_view name = nb::borrow<nb::str>(module).c_str();
  const auto& trusted = Gates::get().trusted_packages;
  return std::ranges::find(trusted, name.substr(0, name.find('.'))) == trusted.end();
}

c10::Storage storage_in(PyObject* object) {
  if (THPStorage_Check(object)) return THPStorage_Unpack(object);
  const bool has_one = THPVariable_Check(object) && THPVariable_Unpack(object).has_storage();
  return has_one ? THPVariable_Unpack(object).storage() : c10::Storage();
}

void preserve(PyObject* object) {
  if (const c10::Storage storage = storage_in(object)) pytorch::Originals::preserve(storage);
}

bool is_dense_tensor(PyObject* object) {
  return THPVariable_Check(object) && pytorch::is_dense(THPVariable_Unpack(object));
}

void note_alias(PyObject* alias, bool has_twin) {
  if (is_dense_tensor(alias)) pytorch::Originals::note_alias(THPVariable_Unpack(alias), has_twin);
}

void expose(PyObject* object) {
  preserve(object);
  if (const c10::Storage storage = storage_in(object)) pytorch::expose(storage);
}

torch::autograd::edge_list edges_of(nb::handle items) {
  torch::autograd::edge_list edges;
  if (!items.is_valid() || !PyTuple_Check(items.ptr())) return edges;
  for (const nb::handle item : items) {
    if (THPVariable_Check(item.ptr())) {
      edges.push_back(torch::autograd::impl::gradient_edge(THPVariable_Unpack(item.ptr())));
    } else if (PyTuple_Check(item.ptr())) {  // A GradientEdge.
      const nb::object node = item[0];
      auto& function = edges.emplace_back().function;
      if (THPFunction_Check(node.ptr())) {
        function = pytorch::strong(reinterpret_cast<THPFunction*>(node.ptr())->cdata);
      } else if (torch::autograd::THPCppFunction_Check(node.ptr())) {
        function = reinterpret_cast<torch::autograd::THPCppFunction*>(node.ptr())->cdata;
      }
    }
  }
  return edges;
}

pytorch::Pass read_pass(PyObject* args, PyObject* kwargs) {
  const auto given = [&](Py_ssize_t position, const char* name) -> PyObject* {
    if (position < PyTuple_GET_SIZE(args)) return PyTuple_GET_ITEM(args, position);
    return kwargs != nullptr ? PyDict_GetItemString(kwargs, name) : nullptr;
  };
  const auto is_set = [](PyObject* flag) { return flag != nullptr && PyObject_IsTrue(flag) == 1; };
  return {edges_of(given(0, "tensors")), edges_of(given(4, "inputs")),
          is_set(given(2, "keep_graph")), is_set(given(3, "create_graph"))};
}

PyObject* pass_through(const Gate& gate, Word a, Word b, Word c, Word d) {
  auto* self = static_cast<PyObject*>(a);
  nb::object result;
  const auto run = [&] {
    result = nb::steal(gate.inner(a, b, c, d));
    if (!result.is_valid()) throw nb::python_error();
  };
  if (gate.role == Role::kBackward) {
    if (!pytorch::are_passes_watched()) return gate.inner(a, b, c, d);
    pytorch::run_pass(read_pass(static_cast<PyObject*>(b), static_cast<PyObject*>(c)), run);
    return result.release().ptr();
  }
  if (gate.role == Role::kMakesAliases) {
    run();
    const nb::object aliases = PyTuple_Check(result.ptr()) ? result : nb::make_tuple(result);
    for (const nb::handle alias : aliases) note_alias(alias.ptr(), false);
    return result.release().ptr();
  }
  if (gate.role == Role::kRegisters) pytorch::note_registration();
  if (gate.role == Role::kGivesAddress && may_caller_keep_address()) expose(self);
  if (gate.role == Role::kWritesUnseen) preserve(self);
  if (gate.role == Role::kExports) {
    expose(self);
    auto* args = static_cast<PyObject*>(b);
    if (PyModule_Check(self) && PyTuple_GET_SIZE(args) != 0) expose(PyTuple_GET_ITEM(args, 0));
  }
  std::optional<Pause> pause;
  if (is_anything_live()) pause.emplace(gate.cause);
  if (Session* session = Session::current();
      session != nullptr && (gate.role == Role::kStop || gate.role == Role::kOpensPool)) {
    session->stop();
  }
  std::optional<NoCaptures> no_captures;
  if (gate.role == Role::kSynchronizes) {
    const nb::gil_scoped_release released;
    no_captures.emplace();
  }
  run();
  Gates::get().open_pools += static_cast<int>(gate.role == Role::kOpensPool) -
                             static_cast<int>(gate.role == Role::kClosesPool);
  return result.release().ptr();
}

PyObject* enter_gate(Word a, Word b, Word c, Word d, std::size_t number) noexcept {
  try {
    return pass_through(Gates::get().all[number], a, b, c, d);
  } catch (...) {
    raise_in_python();
    return nullptr;
  }
}

// Python passes a function nothing to tell it from another, so each gate has an entry of its own.
template <std::size_t... Numbers>
constexpr std::array<Function, kMaxGates> make_entries(std::index_sequence<Numbers...> /*all*/) {
  return {+[](Word a, Word b, Word c, Word d) { return enter_gate(a, b, c, d, Numbers); }...};
}
constexpr auto kEntries = make_entries(std::make_index_sequence<kMaxGates>());

template <typename Pointer>
void redirect(Pointer& pointer, Role role, const std::string& cause) {
  using Any = void (*)();  // Through this type, the compiler allows any cast.
  const auto inner = reinterpret_cast<Function>(reinterpret_cast<Any>(pointer));
  if (std::ranges::find(kEntries, inner) != kEntries.end()) return;
  std::deque<Gate>& all = Gates::get().all;
  // All the functions of a pybind11 module are one C function.
  auto gate = std::ranges::find_if(all, [&](const Gate& it) {
    return it.inner == inner && it.role == role && it.cause == cause;
  });
  if (gate == all.end()) {
    if (all.size() == kMaxGates)
      throw nb::value_error("there are too many native functions to gate");
    gate = all.insert(all.end(), {inner, role, cause});
  }
  pointer = reinterpret_cast<Pointer>(reinterpret_cast<Any>(kEntries[gate - all.begin()]));
}

// Python's own tables may be in read-only memory, so the object is given a copy of its entry.
bool add_gate(nb::handle native, int number, const std::string& cause) {
  Gates& gates = Gates::get();
  const auto role = Role(number);
  PyObject* object = native.ptr();
  if (Py_IS_TYPE(object, &PyGetSetDescr_Type)) {
    PyGetSetDef*& field = reinterpret_cast<PyGetSetDescrObject*>(object)->d_getset;
    field = &gates.fields.emplace_back(*field);
    redirect(field->get, role, cause);
    return true;
  }
  const bool is_method =
      Py_IS_TYPE(object, &PyMethodDescr_Type) || Py_IS_TYPE(object, &PyClassMethodDescr_Type);
  if (!is_method && !PyCFunction_Check(object)) return false;
  PyMethodDef*& method = is_method ? reinterpret_cast<PyMethodDescrObject*>(object)->d_method
                                   : reinterpret_cast<PyCFunctionObject*>(object)->m_ml;
  if ((method->ml_flags & METH_METHOD) != 0) return false;
  method = &gates.methods.emplace_back(*method);
  redirect(method->ml_meth, role, cause);
  return true;
}

// Tensor.data, which gives or takes an alias with a version of its own.
PyGetSetDef usual_data{};

PyObject* get_data(PyObject* self, void* closure) noexcept {
  try {
    nb::object alias = nb::steal(usual_data.get(self, closure));
    if (alias.is_valid()) note_alias(alias.ptr(), true);
    return alias.release().ptr();
  } catch (...) {
    raise_in_python();
    return nullptr;
  }
}

int set_data(PyObject* self, PyObject* value, void* closure) noexcept {
  if (value == nullptr || value == self || !is_dense_tensor(self) || !is_dense_tensor(value))
    return usual_data.set(self, value, closure);
  try {
    const at::Tensor& taken = THPVariable_Unpack(value);
    // After `a.data = b.data` the value is dropped, and the two are aliases of each other.
    const bool is_tied =
        taken.storage().use_count() > 1 && !taken.is_alias_of(THPVariable_Unpack(self));
    pytorch::Originals::note_move(THPVariable_Unpack(self), taken);
    if (usual_data.set(self, value, closure) != 0) return -1;
    note_alias(value, true);
    if (is_tied) note_alias(self, true);
    return 0;
  } catch (...) {
    raise_in_python();
    return -1;
  }
}

void gate_data(nb::handle descriptor) {
  PyGetSetDef*& field = reinterpret_cast<PyGetSetDescrObject*>(descriptor.ptr())->d_getset;
  usual_data = *field;
  field = &Gates::get().fields.emplace_back(*field);
  field->get = get_data;
  field->set = set_data;
}

PyObject* call_paused(ternaryfunc call, PyObject* callable, PyObject* args,
                      PyObject* kwargs) noexcept {
  try {
    const Pause pause(kForeignCode);
    return call(callable, args, kwargs);
  } catch (...) {
    raise_in_python();
    return nullptr;
  }
}

PyObject* call_gated_instance(PyObject* callable, PyObject* args, PyObject* kwargs) {
  const auto& calls = Gates::get().calls;
  PyTypeObject* type = Py_TYPE(callable);
  while (!calls.contains(type)) type = type->tp_base;
  const ternaryfunc call = calls.at(type);
  return is_anything_live() ? call_paused(call, callable, args, kwargs)
                            : call(callable, args, kwargs);
}

// For callables with a class of their own, such as those of ctypes. Later subclasses inherit it.
void gate_calls_of(nb::handle kind) {
  auto* type = reinterpret_cast<PyTypeObject*>(kind.ptr());
  const ternaryfunc call = type->tp_call;
  if (call == nullptr || call == call_gated_instance) return;
  Gates::get().calls[type] = call;
  kind.inc_ref();
  type->tp_call = call_gated_instance;
  type->tp_flags &= ~Py_TPFLAGS_HAVE_VECTORCALL;
  if (PyObject* wrapper =
          type->tp_dict != nullptr ? PyDict_GetItemString(type->tp_dict, "__call__") : nullptr;
      wrapper != nullptr && Py_IS_TYPE(wrapper, &PyWrapperDescr_Type)) {
    reinterpret_cast<PyWrapperDescrObject*>(wrapper)->d_wrapped =
        reinterpret_cast<void*>(call_gated_instance);
  }
  for (const nb::handle subclass :
       nb::handle(reinterpret_cast<PyObject*>(&PyType_Type)).attr("__subclasses__")(kind)) {
    if (reinterpret_cast<PyTypeObject*>(subclass.ptr())->tp_call == call) gate_calls_of(subclass);
  }
}

bool is_foreign(const void* function) {
  Gates& gates = Gates::get();
  const auto [found, is_new] = gates.is_foreign.emplace(function, true);
  Dl_info info{};
  Dl_info python{};
  if (is_new && dladdr(function, &info) != 0 &&
      dladdr(reinterpret_cast<void*>(&PyObject_Call), &python) != 0) {
    const auto names_it = [&](const std::string& part) {
      return std::string_view(info.dli_fname).find(part) != std::string::npos;
    };
    found->second =
        info.dli_fbase != python.dli_fbase && std::ranges::none_of(gates.trusted_files, names_it);
  }
  return found->second;
}

// Each function that takes its arguments as a tuple comes this way: pybind11's, and Triton's.
PyObject* call_builtin(PyObject* callable, PyObject* args, PyObject* kwargs) {
  const ternaryfunc call = Gates::get().call_builtin;
  const bool must_wait = Lane::get().is_taken() &&
                         is_foreign(reinterpret_cast<void*>(PyCFunction_GET_FUNCTION(callable)));
  return must_wait ? call_paused(call, callable, args, kwargs) : call(callable, args, kwargs);
}

// Other libraries take tensors through these tables of C functions, with no call into Python.
template <std::size_t Number, auto Member, typename Result>
int exchange_paused(void* tensor, Result result) noexcept {
  try {
    const Pause pause("DLPack");
    return (Gates::get().exchanges[Number].*Member)(tensor, result);
  } catch (...) {
    raise_in_python();
    return -1;
  }
}

template <std::size_t Number>
void gate_exchange(const nb::capsule& exchange) {
  using Table = DLPackExchangeAPI;
  auto& table = *static_cast<Table*>(exchange.data());
  Gates::get().exchanges[Number] = table;
  table.managed_tensor_from_py_object_no_sync =
      exchange_paused<Number, &Table::managed_tensor_from_py_object_no_sync>;
  table.dltensor_from_py_object_no_sync =
      exchange_paused<Number, &Table::dltensor_from_py_object_no_sync>;
}

void install_gates(std::vector<std::string> files, std::vector<std::string> packages,
                   const std::vector<nb::capsule>& exchanges) {
  Gates& gates = Gates::get();
  gates.trusted_files = std::move(files);
  gates.trusted_packages = std::move(packages);
  gates.call_builtin = std::exchange(PyCFunction_Type.tp_call, call_builtin);
  gate_exchange<0>(exchanges.at(0));
  if (exchanges.size() > 1) gate_exchange<1>(exchanges[1]);
}

bool can_unpack_tensors(const std::string& file) {
  void* library = dlopen(file.c_str(), RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return false;
  const bool links_torch = dlsym(library, "THPVariableClass") != nullptr;
  dlclose(library);
  return links_torch;
}

}  // namespace

bool is_pool_open() noexcept { return Gates::get().open_pools > 0; }

void raise_in_python() noexcept {
  try {
    throw;
  } catch (nb::python_error& error) {
    error.restore();
  } catch (...) {
    torch::translate_exception_to_python(std::current_exception());
  }
}

void bind_gates(nb::module_& module) {
  module.def("install_gates", &install_gates);
  module.def("add_gate", &add_gate);
  module.def("gate_data", &gate_data);
  module.def("gate_calls_of", &gate_calls_of);
  module.def("go_around_python",
             [](const std::string& name, const std::string& key, const nb::callable& set_python) {
               pytorch::go_around_python(name, c10::parseDispatchKey(key),
                                         [&](bool is_on) { set_python(is_on); });
             });
  module.def("can_unpack_tensors", &can_unpack_tensors);
}

}  // namespace launcher::python
