#pragma once

#include <string_view>

namespace launcher::format {

/// iconv's name for the text's encoding if that is UTF-16 or UTF-32, else null.
const char* wide_encoding(std::string_view text);

}  // namespace launcher::format
