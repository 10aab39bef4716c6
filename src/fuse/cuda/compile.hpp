#pragma once

#include <string>

#include "fuse/disk_cache.hpp"

namespace launcher::fuse {

/// The image of a generated source: from the cache, or else from NVRTC, which needs no GPU.
/// Throws as ops::cuda::compile() does.
std::string compile(const std::string& source, int architecture, const DiskCache& cache);

}  // namespace launcher::fuse
