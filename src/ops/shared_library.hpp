#pragma once

#include <string>

#include "launcher/error.hpp"

namespace launcher::ops {

/// A library that is loaded at run time and stays loaded until the process ends.
class SharedLibrary {
 public:
  /// `name` is as for dlopen(). It and find() throw an Error of code `on_failure`.
  SharedLibrary(const std::string& name, ErrorCode on_failure);

  template <typename Function>
  Function* find(const char* symbol) const {
    return reinterpret_cast<Function*>(address_of(symbol));
  }

 private:
  [[nodiscard]] void* address_of(const char* symbol) const;

  void* handle_;
  ErrorCode on_failure_;
};

}  // namespace launcher::ops
