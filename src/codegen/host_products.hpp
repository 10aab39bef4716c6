#pragma once

#include <span>

#include "codegen/kernel.hpp"

namespace launcher::codegen {

/// The value of each of a kernel's products at every point, one product after another.
/// `addresses` are those of its operands.
std::vector<float> multiply_on_host(const Kernel& kernel, std::span<std::byte* const> addresses);

}  // namespace launcher::codegen
