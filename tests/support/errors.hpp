#pragma once

#include <string>

#include "launcher/error.hpp"

namespace launcher::testing {

/// "code: message" of the Error that `action` throws, or "no error".
template <typename Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return std::string(to_string(error.code())) + ": " + error.what();
  }
  return "no error";
}

}  // namespace launcher::testing
