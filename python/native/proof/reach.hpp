// What a call has reached of the state that was there before it.
//
// An object is "old" once a guarded read of an old object has given it; the function and its
// arguments start that off. Classes, modules and functions are old by whichever way they come.
// Every other object was made by the call, since no native code that could give one is allowed.
#pragma once

#include <c10/util/flat_hash_map.h>

#include <functional>

#include "proof/mutables.hpp"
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
  kSetsBuffer,
  kWithoutGradients,
  kReadsNumber,
  kStartsBackward,
  kTestsInstance,
  kTestsSubclass,
};

/// Each function guards what it is told of, before that happens, or throws Unproved.
class Reach {
 public:
  struct Listeners {
    /// For an old tensor.
    std::function<void(PyObject*)> on_tensor;
    std::function<void()> on_gradient;
    std::function<bool(PyObject*)> needs_gradient;
  };

  /// `policy` is the module of that name. `arguments` are the call's tensors, and `opened` the
  /// containers and instances around them, which the caller compares by itself.
  Reach(Watch& watch, Mutables& mutables, nb::handle policy, nb::handle arguments,
        nb::handle opened, Listeners listeners);

  /// The object is old. It may be null.
  void keep(PyObject* object, NextUse use = NextUse::kAny);
  [[nodiscard]] bool is_old(PyObject* object) const;
  /// The ids of the old objects, and of the opened ones that were reached as an old one is.
  [[nodiscard]] nb::list ids() const;
  /// Whether an old object is at this address, where there may be none any more.
  [[nodiscard]] bool holds(PyObject* address) const { return old_.count(address); }
  void note_new_function(PyObject* function) { new_functions_.insert(function); }

  void enter(PyObject* function);
  void guard_class(PyTypeObject* type);
  /// No class is to be registered with any abstract one.
  void guard_registrations();
  /// Gives the value, or null.
  PyObject* use_key(PyObject* dict, PyObject* key);
  void write_key(PyObject* dict, PyObject* key, bool deletes);
  void use_cell(const Action& action);
  void read_attribute(PyObject* object, PyObject* name);
  void read_from_super(PyObject* start, PyObject* object, PyObject* name);
  /// `is_direct` if it goes around the class's __setattr__.
  void write_attribute(PyObject* object, PyObject* name, bool deletes, bool is_direct = false);
  /// What nn.Module.__getattr__ does, with a guard for each key and none for whole dicts.
  void read_from_module(PyObject* module, PyObject* name);
  struct Called {
    /// Absent if the callable is Python's, and will be followed.
    std::optional<Verdict> verdict;
    /// The callable, arguments and keywords, if its answer is to be guarded.
    nb::object question;
  };
  Called call(const Action& action);

  /// Of what the current instruction loads.
  NextUse next_use = NextUse::kAny;
  /// The code that is running gives a function's globals to nothing but eval(), which is refused.
  bool may_load_globals = false;
  /// A global, or an attribute of one of Python's modules, may have been given another value.
  bool may_have_rebound = false;
  /// The instruction is of PyTorch's function that starts a backward pass.
  bool is_starting_backward = false;

 private:
  using Arguments = std::span<PyObject* const>;

  static PyObject* buffers_name();
  Nature nature_of(PyTypeObject* type);
  Verdict verdict_on(PyObject* native);
  [[noreturn]] void refuse(PyObject* native) const;
  Verdict require_allowed(PyObject* native);
  /// For what native code calls, with no instruction at which its answer could be guarded.
  void require_pure(PyObject* callable);
  void guard(PyObject* object, std::vector<nb::object>& found);
  void guard_answer(nb::handle callable, const nb::tuple& args, std::vector<nb::object>& found);
  void use_class_attribute(PyObject* object, PyObject* attribute);
  /// Null unless it is old and has one.
  PyObject* own_attributes(PyObject* object);
  [[nodiscard]] bool sets_plainly(PyTypeObject* type) const;
  nb::object question_of(const Action& action);
  void guard_subclass_test(PyObject* abstract, PyObject* type);
  void guard_instance_test(PyObject* abstract, PyObject* instance);
  void check_arguments(PyObject* callable, Verdict verdict, Arguments arguments);

  Watch& watch_;
  Mutables& mutables_;
  nb::object policy_;
  Listeners listeners_;
  ska::flat_hash_set<PyObject*> arguments_;
  /// With whether each has been reached.
  ska::flat_hash_map<PyObject*, bool> opened_;
  ska::flat_hash_set<PyObject*> weakly_reached_;
  // Each holds what its key is the address of.
  ska::flat_hash_map<PyObject*, nb::object> old_;
  ska::flat_hash_map<const void*, std::pair<nb::object, Verdict>> verdicts_;
  ska::flat_hash_map<PyTypeObject*, std::pair<nb::object, Nature>> natures_;
  // The watch holds these, or their functions.
  ska::flat_hash_set<const void*> guarded_;
  ska::flat_hash_set<PyObject*> old_cells_;
  ska::flat_hash_map<PyObject*, PyObject*> first_in_cell_;
  // No old function can be at an address where a new one has been.
  ska::flat_hash_set<PyObject*> new_functions_;
};

}  // namespace launcher::python
