#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "launcher/explain.hpp"

namespace launcher::explaining {

/// Valid UTF-8 with no control characters and none that reorder text. Those are escaped.
std::string plain(std::string_view text);

/// Three digits and a unit, such as "1.25 ms".
std::string duration(double us);

/// For example "1 task" or "2 tasks".
std::string count(std::size_t number, std::string_view noun);

/// The task's label, or else its id.
const std::string& label_of(const Evidence& evidence, std::size_t task);

}  // namespace launcher::explaining
