// Lets a guard ask a functools cache without running the function behind it, which would run in
// another order, and in other modes, than the call would run it.
#pragma once

#include <Python.h>

namespace launcher::python {

/// Makes a cache's function obey HitsOnly. False if that cannot be done.
bool watch_misses(PyObject* function);

/// While one lives, such a function raises an exception on this thread instead of running.
class HitsOnly {
 public:
  HitsOnly() noexcept;
  HitsOnly(const HitsOnly&) = delete;
  HitsOnly& operator=(const HitsOnly&) = delete;
  ~HitsOnly();

  bool has_missed = false;

 private:
  HitsOnly* outer_;
};

}  // namespace launcher::python
