#pragma once

#include <span>

#include "ipc/protocol/dag_source.hpp"

namespace launcher::ipc {

/// The JsonGuard of a request. Throws kInvalidRequest, or as `admit` or guard_dag() does.
void guard_request(std::span<const OpenValue> open, const Admit& admit);

}  // namespace launcher::ipc
