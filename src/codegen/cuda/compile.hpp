#pragma once

#include <string>

#include "disk/cache.hpp"

namespace launcher::codegen {

/// The image of a generated source: from the cache, or else from NVRTC, which needs no GPU.
/// Throws as ops::cuda::compile() does.
std::string compile(const std::string& source, int architecture, const disk::Cache& cache);

}  // namespace launcher::codegen
