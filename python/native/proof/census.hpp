#pragma once

#include <vector>

#include "cpython/frames.hpp"

namespace launcher::python {

/// A function's calls are told apart by their first argument, if that is one of these: a module or
/// an optimizer. Gives it, or null.
PyObject* owner_among(PyObject* first_argument);
void set_owner_classes(nanobind::handle classes);

/// Finds the calls within a call that have enough operators to be replayed by themselves.
class Census {
 public:
  /// Both take the count of operators so far.
  void enter(RunningFrame* frame, std::size_t operators);
  void leave(std::size_t operators);
  /// The calls that are under way hold something that rules a replay out.
  void blame();
  /// Whether it has seen so much that the rest is not worth tracing.
  [[nodiscard]] bool is_full() const noexcept {
    return events_ > kMostEvents || found_ > kMostFound;
  }

  /// Ends it. Each call is a tuple: weak references to its function and to its owner or None, its
  /// count of operators, whether it is blamed, and a list of the calls in it.
  nanobind::list close(std::size_t operators);

  static constexpr std::size_t kLeastOperators = 12;

 private:
  static constexpr std::size_t kMostEvents = 300'000;
  static constexpr std::size_t kMostFound = 20'000;

  struct Open {
    nanobind::object function;
    nanobind::object owner;
    std::size_t operators_before = 0;
    bool is_blamed = false;
    nanobind::object inner;
  };

  std::vector<Open> open_{1};
  std::size_t events_ = 0;
  std::size_t found_ = 0;
};

}  // namespace launcher::python
