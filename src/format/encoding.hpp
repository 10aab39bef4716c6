#pragma once

#include <string>
#include <string_view>

namespace launcher::format {

/// iconv's name for the text's encoding if that is UTF-16 or UTF-32, else null.
const char* wide_encoding(std::string_view text);

/// JSON text in either of those, with or without a byte order mark, as UTF-8. Other text is
/// returned as it is. Throws as parse_json() does.
std::string in_utf8(std::string text, std::string_view source);

}  // namespace launcher::format
