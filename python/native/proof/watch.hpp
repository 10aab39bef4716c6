#pragma once

#include <c10/util/flat_hash_map.h>
#include <nanobind/nanobind.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace launcher::python {

namespace nb = nanobind;

/// Remembers parts of Python's state, and says whether they are still so. Objects are compared by
/// identity, and numbers and strings by value. It needs the GIL.
class Watch {
 public:
  /// `is_as_it_was` is given a class that has been written to, and a copy of its earlier dict.
  explicit Watch(nb::object is_as_it_was = {});

  /// One key of a dict. Gives the value that it had when it was first added, or null if it was
  /// absent.
  PyObject* add_key(PyObject* dict, PyObject* key, bool is_read = true);
  /// All of a dict, list, set, deque or closure's cell. Gives what it holds; null for an empty
  /// cell.
  std::vector<nb::object> add_contents(PyObject* container, bool is_read = true);
  /// Every attribute of a class and of its bases. False if Python cannot tell when they change.
  bool add_class(PyTypeObject* type);
  /// Whether `type` counts as a subclass of an abstract class, which a registration can change.
  void add_descent(PyObject* type, PyObject* abstract);
  /// An object's class, and which dict it has.
  void add_instance(PyObject* object);
  /// A function's code and default arguments.
  void add_function(PyObject* function);
  /// What a call gives. `result` is null if it raises. `kwargs` may be null.
  void add_answer(nb::handle callable, nb::handle args, nb::handle kwargs, nb::handle result);

  bool holds();
  /// Names one thing that has changed, such as `"steps"` or `a list`; empty if nothing has.
  std::string first_change();
  /// The keys, containers and cells that have changed. Each is a tuple: the holder, the key or
  /// None, a list of what it held, and whether its first use was a read.
  nb::list changes();
  /// Frees what only adding needs.
  void close() { dicts_by_address_ = {}; }

  /// For Python's collector: what is watched often refers back to the watch's owner.
  static int traverse(PyObject* self, visitproc visit, void* arg);
  static int clear(PyObject* self);

 private:
  struct Key {
    nb::object key;
    nb::object value;
    bool is_read = true;
  };
  struct Dict {
    /// Where its version is, and what that was when it was last seen to match.
    const std::uint64_t* version_at = nullptr;
    std::uint64_t version = 0;
    nb::object dict;
    std::vector<Key> some;
    /// Keys and values in turn.
    std::vector<nb::object> all;
    bool is_whole = false;

    /// The key that differs, or the dict itself; null if it matches.
    PyObject* difference();
    [[nodiscard]] bool holds_whole() const;
  };
  struct Contents {
    nb::object container;
    std::vector<nb::object> items;
    bool is_read = true;

    [[nodiscard]] bool holds() const;
  };
  struct Class {
    nb::object type;
    unsigned version = 0;
    /// What a class has outside its dict: its own class, its bases in order, and its names.
    std::array<nb::object, 4> fields;
  };
  struct Instance {
    nb::object object;
    nb::object type;
    PyObject** dict_at = nullptr;
    nb::object dict;
  };
  struct Function {
    nb::object function;
    nb::object code;
    nb::object defaults;
    nb::object keyword_defaults;
  };
  struct Answer {
    nb::object callable;
    nb::object args;
    nb::object kwargs;
    nb::object result;

    [[nodiscard]] bool holds() const;
  };

  Dict& entry_for(PyObject* dict);
  bool classes_hold();
  bool descents_hold();
  /// What has changed, or null.
  PyObject* difference();

  std::vector<Dict> dicts_;
  ska::flat_hash_map<PyObject*, std::size_t> dicts_by_address_;
  std::vector<Contents> contents_;
  std::vector<Class> classes_;
  /// Each of those and of their bases, with a copy of its dict.
  ska::flat_hash_map<PyObject*, nb::object> class_dicts_;
  nb::object is_as_it_was_;
  std::vector<Answer> descents_;
  /// It changes with each registration.
  nb::object abstract_token_;
  std::vector<Instance> instances_;
  std::vector<Function> functions_;
  std::vector<Answer> answers_;
};

}  // namespace launcher::python
