#pragma once

#include "launcher/format.hpp"

namespace launcher::format {

/// read_buffer(), with files that may be open already.
BufferSpec read_spec(const DagOrigin& origin, const std::string& name, const Value& value,
                     ArrayFiles& files);

}  // namespace launcher::format
