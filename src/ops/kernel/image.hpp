#pragma once

// The driver takes an image by its address alone and trusts the sizes inside it, so they are
// checked first. Both functions throw kInvalidDag.

#include <string_view>

namespace launcher::ops {

void check_ptx(std::string_view text, std::string_view name);
/// A cubin or a fatbin.
void check_binary(std::string_view bytes, std::string_view name);

}  // namespace launcher::ops
