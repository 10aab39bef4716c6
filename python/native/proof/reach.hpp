// What a call has reached of the state that was there before it.
//
// An object is "old" once a guarded read of an old object has given it; the function and its
// arguments start that off. Classes, modules and functions are old by whichever way they come.
// Every other object was made by the call, since no native code that could give one is allowed.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <functional>
#include <stdexcept>

#include "proof/cpython.hpp"
#include "proof/watch.hpp"

namespace launcher::python {

/// The values of these two are those of launcher/torch/proof/policy.py, which explains them.
enum class Nature : std::uint8_t {
  kOpaque,
  kValue,
  kInstance,
  kContainer,
  kWrapper,
  kNative,
  kTensor,
  kContextVariable,
};
enum class Verdict : std::uint8_t {
  kImpure,
  kPure,
  kAsked,
  kGetsAttribute,
  kSetsAttribute,
  kGetsDict,
  kCallsArguments,
  kTakesIdentity,
  kTakesNone,
  kTakesOne,
  kFormats,
  kGradient,
  kGlobals,
};

/// The call cannot be proved. The message completes "it ...".
class Unproved : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Each function guards what it is told of, before that happens, or throws Unproved.
class Reach {
 public:
  struct Listeners {
    /// For an old tensor.
    std::function<void(PyObject*)> on_tensor;
    std::function<void()> on_gradient;
  };

  /// `policy` is the module of that name. `arguments` are the call's tensors.
  Reach(Watch& watch, nb::handle policy, nb::handle arguments, Listeners listeners);

  /// The object is old. It may be null.
  void keep(PyObject* object);
  [[nodiscard]] bool is_old(PyObject* object) const;
  /// Whether an old object is at this address, where there may be none any more.
  /// The ids of the old objects.
  [[nodiscard]] nb::list ids() const;
  [[nodiscard]] bool holds(PyObject* address) const { return old_.count(address); }
  void note_new_function(PyObject* function) { new_functions_.insert(function); }

  void enter(PyObject* function);
  void guard_class(PyTypeObject* type);
  /// Gives the value, or null.
  PyObject* use_key(PyObject* dict, PyObject* key);
  void use_cell(PyObject* cell);
  void read_attribute(PyObject* object, PyObject* name);
  void read_from_super(PyObject* start, PyObject* object, PyObject* name);
  void write_attribute(PyObject* object, PyObject* name);
  /// What nn.Module.__getattr__ does, with a guard for each key and none for whole dicts.
  void read_from_module(PyObject* module, PyObject* name);
  /// Gives the callable, arguments and keywords if its answer is to be guarded; else nothing.
  nb::object call(const Action& action);

  /// The code that is running gives a function's globals to nothing but eval(), which is refused.
  bool may_load_globals = false;

 private:
  using Arguments = std::span<PyObject* const>;

  Nature nature_of(PyTypeObject* type);
  Verdict verdict_on(PyObject* native);
  Verdict require_allowed(PyObject* native);
  void guard(PyObject* object, std::vector<nb::object>& found);
  void guard_answer(nb::handle callable, const nb::tuple& args, std::vector<nb::object>& found);
  void use_class_attribute(PyObject* object, PyObject* attribute);
  void use_own_attribute(PyObject* object, PyObject* name, bool reads);
  void check_arguments(PyObject* callable, Verdict verdict, Arguments arguments);

  Watch& watch_;
  nb::object policy_;
  Listeners listeners_;
  ska::flat_hash_set<PyObject*> arguments_;
  // Each holds what its key is the address of.
  ska::flat_hash_map<PyObject*, nb::object> old_;
  ska::flat_hash_map<const void*, std::pair<nb::object, Verdict>> verdicts_;
  ska::flat_hash_map<PyTypeObject*, std::pair<nb::object, Nature>> natures_;
  // The watch holds these, or their functions.
  ska::flat_hash_set<const void*> guarded_;
  ska::flat_hash_set<PyObject*> old_cells_;
  // No old function can be at an address where a new one has been.
  ska::flat_hash_set<PyObject*> new_functions_;
};

}  // namespace launcher::python
