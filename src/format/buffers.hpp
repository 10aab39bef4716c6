#pragma once

#include <string>

#include "launcher/format.hpp"

namespace launcher::format {

/// One member of a document's "buffers", with its file read. Throws kInvalidDag.
BufferSpec read_buffer(const DagOrigin& origin, const std::string& name, const Value& value);

}  // namespace launcher::format
