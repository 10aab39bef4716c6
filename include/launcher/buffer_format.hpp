#pragma once

#include <string>

#include "launcher/format.hpp"

namespace launcher {

/// One member of a DAG document's "buffers", with its file read. Throws kInvalidDag.
BufferSpec read_buffer(const DagOrigin& origin, const std::string& name, const Value& value);

}  // namespace launcher
