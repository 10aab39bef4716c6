#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace launcher::format {

/// Text that starts with the byte order mark of UTF-16 or UTF-32, as UTF-8. Nothing for any other.
/// Throws as parse_json() does.
std::optional<std::string> from_wide(std::string_view text, std::string_view source);

}  // namespace launcher::format
