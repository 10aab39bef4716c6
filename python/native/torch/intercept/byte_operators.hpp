#pragma once

#include <span>

#include "torch/intercept/deferred.hpp"

namespace launcher::pytorch {

/// Runs the first of the calls for as long as they only allocate, clear or copy a few dense bytes,
/// which needs no operator and often only one launch. Gives how many that was.
std::size_t run_as_bytes(std::span<Deferred* const> calls);

}  // namespace launcher::pytorch
