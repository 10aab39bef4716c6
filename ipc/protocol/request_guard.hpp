#pragma once

#include <span>

#include "ipc/protocol/dag_source.hpp"

namespace launcher::ipc {

/// The JsonGuard of a request. Throws kInvalidRequest, kInvalidArgument for an input, or as the
/// callbacks or guard_dag() do.
void guard_request(std::span<const OpenValue> open, const Admit& admit,
                   const InputShape& input_shape);

}  // namespace launcher::ipc
