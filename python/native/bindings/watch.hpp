#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <utility>
#include <vector>

namespace launcher::python {

/// Remembers what some Python containers hold, and says whether they still do. Items are compared
/// by identity, and numbers and strings by value; no Python code runs. It needs the GIL.
class Watch {
 public:
  /// A whole dict, list or set, or a closure's cell.
  void add(nanobind::handle container);
  /// One key of a dict, which may be absent.
  void add_key(const nanobind::dict& dict, nanobind::handle key);

  /// Whether nothing has changed.
  bool holds();
  /// Stops watching what has changed, and gives each such container, its key or None, the
  /// items that left or came, and all that it held before.
  nanobind::list drop_changed();

  /// For Python's collector: what is watched often refers back to the watch's owner.
  static int traverse(PyObject* self, visitproc visit, void* arg);
  static int clear(PyObject* self);

 private:
  struct Entry {
    nanobind::object container;
    /// Null if the whole container is watched.
    nanobind::object key;
    std::vector<nanobind::object> items;
    /// For a dict that has been seen to match: where its version is, and what that was then.
    const std::uint64_t* version_at = nullptr;
    std::uint64_t version = 0;

    bool holds();
  };

  void remember(Entry entry);
  void split_changed_dicts();

  std::vector<Entry> entries_;
};

}  // namespace launcher::python
