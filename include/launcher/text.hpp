#pragma once

#include <span>
#include <string>
#include <string_view>

namespace launcher {

/// `text` with control characters escaped, so that it is safe on a terminal and in a log.
std::string printable(std::string_view text);

/// printable(text) between double quotes, shortened if it is very long.
std::string quote(std::string_view text);

/// ` (did you mean "load"?)` for the known name nearest to `name`, or nothing if none is near.
std::string suggestion(std::string_view name, std::span<const std::string_view> known);

/// For example "1.5 MiB".
std::string format_bytes(std::size_t size_bytes);

}  // namespace launcher
