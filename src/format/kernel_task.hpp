#pragma once

#include <functional>

#include "format/section.hpp"
#include "launcher/kernel.hpp"

namespace launcher::format {

/// The buffer that a name stands for. `verb` says what the task does with it, should there be none.
using BufferLookup = std::function<BufferId(const Value& name, std::string_view verb)>;

/// The fields that only a `kernel` task has; any but those and the common ones is refused.
KernelSpec read_kernel(const Section& task, const BufferLookup& lookup);

}  // namespace launcher::format
