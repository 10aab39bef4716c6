#pragma once

#include <span>
#include <string>
#include <string_view>

namespace launcher {

/// `text` made safe for a terminal, a log or XML: control characters, characters that reorder text
/// and bytes that are not UTF-8 are escaped.
std::string printable(std::string_view text);

/// printable(text) between double quotes, shortened if it is very long.
std::string quote(std::string_view text);

/// ` (did you mean "load"?)` for the known name nearest to `name`, or nothing if none is near.
std::string suggestion(std::string_view name, std::span<const std::string_view> known);

/// For example "1.5 MiB".
std::string format_bytes(std::size_t size_bytes);

/// Three digits and a unit, such as "1.25 ms".
std::string format_time(double microseconds);

/// For example "1 task" or "2 tasks".
std::string count_of(std::size_t count, std::string_view noun);

}  // namespace launcher
