#pragma once

#include <cstddef>
#include <memory>

namespace launcher::device {

/// What the system could still give without swapping.
std::size_t available_host_bytes();
std::size_t total_host_bytes() noexcept;

/// Pageable memory. Linux grants more than it has and kills the process later, so a large request
/// is first held against available_host_bytes(). Throws kOutOfMemory.
std::shared_ptr<void> allocate_pageable(std::size_t size_bytes);

}  // namespace launcher::device
