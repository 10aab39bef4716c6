#include "codegen/cuda/compile.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "codegen/source.hpp"
#include "ops/cuda/compiler.hpp"

namespace launcher::codegen {

std::string compile(const std::string& source, int architecture, const disk::Cache& cache) {
  // A multiplication and an addition of two tasks must round twice, as they do apart. NVRTC's own
  // cache would keep a second copy, and one even where ours is turned off.
  const std::vector<std::string> options{"--fmad=false", "--no-cache"};
  const ops::KernelCode code{.is_source = true,
                             .name = "a fused kernel",
                             .bytes = source,
                             .headers = {
#include "embedded_headers.inc"
                             }};
  std::string key = fmt::format("NVRTC {}, sm_{}, {}\n{}", ops::cuda::compiler_version(),
                                architecture, fmt::join(options, " "), source);
  for (const auto& header : code.headers) key += header.second;

  if (std::optional<std::string> image = cache.find(key)) return std::move(*image);
  std::string image = ops::cuda::compile(code, kEntry, architecture, options).image;
  cache.store(key, image);
  return image;
}

}  // namespace launcher::codegen
