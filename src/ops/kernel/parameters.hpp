#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "launcher/array.hpp"

namespace launcher::ops {

/// The C++ declaration that a symbol stands for. Nothing if it is not mangled.
std::optional<std::string> demangled(const std::string& symbol);

/// The types in the parameter list that ends a declaration.
std::vector<std::string> parameter_types(std::string_view declaration);

/// Whether a parameter of that C++ type and of the argument's size would take its bits for another
/// number. `argument` is a number's type, or nothing for an address. Unknown types never do.
bool misreads(std::string_view parameter, std::optional<DType> argument);

}  // namespace launcher::ops
