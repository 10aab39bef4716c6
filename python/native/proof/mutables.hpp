#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <stdexcept>
#include <vector>

#include "cpython/code.hpp"

namespace launcher::python {

/// The call cannot be proved. The message completes "it ...".
class Unproved : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The parts of old state that a call may change. They get no guards: the caller looks at them
/// before the call and after it. This sees to it that the call learns no more of each than the
/// caller compares.
class Mutables {
 public:
  /// The values are those of launcher/torch/proof/mutables.py, which explains them.
  enum class Kind : std::uint8_t { kStored, kCounter, kLog, kValue };

  /// Each has a `holder`, a `key` or None, and a `kind`.
  explicit Mutables(nanobind::handle given);

  [[nodiscard]] bool is_empty() const noexcept { return all_.empty(); }
  /// For a dict's key, or with a null key for a cell. False if it is no mutable. These throw
  /// Unproved.
  bool read(PyObject* holder, PyObject* key, NextUse use);
  bool write(PyObject* holder, PyObject* key);
  /// For a container that the call has reached. True if it is a log.
  bool reach(PyObject* container, NextUse use);

  [[nodiscard]] std::vector<bool> were_written() const;
  /// The one that was used in a way that its kind does not allow.
  std::optional<std::size_t> misused;

 private:
  struct Mutable {
    nanobind::object holder;
    nanobind::object key;
    Kind kind;
    bool is_written = false;
    bool is_being_incremented = false;
  };

  Mutable* find(PyObject* holder, PyObject* key);
  void require(bool is_allowed, const Mutable& it);

  std::vector<Mutable> all_;
};

}  // namespace launcher::python
