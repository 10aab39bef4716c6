#include <algorithm>

#include "format/atomic_file.hpp"
#include "format/npy_header.hpp"
#include "kernels/numbers.hpp"
#include "launcher/format.hpp"

namespace launcher {
namespace {

using format::AtomicFile;

void write_widened(AtomicFile& file, std::span<const kernels::BFloat16> values) {
  constexpr std::size_t kChunkElements = 1U << 16U;
  std::vector<float> wide;
  for (; !values.empty(); values = values.subspan(wide.size())) {
    wide.resize(std::min(values.size(), kChunkElements));
    std::ranges::transform(values.first(wide.size()), wide.begin(),
                           kernels::convert<float, kernels::BFloat16>);
    file.write(std::as_bytes(std::span(wide)));
  }
}

}  // namespace

void save_npy(const std::filesystem::path& file, const Array& array, const SaveOptions& options) {
  const TensorType& type = array.type();
  const bool widen = type.dtype == DType::kBFloat16;  // NumPy has no such type.
  const std::string preamble =
      format::npy_preamble({type.shape, widen ? DType::kFloat32 : type.dtype});
  AtomicFile output(file, options.umask);
  output.write(std::as_bytes(std::span(preamble)));
  if (widen) {
    write_widened(output,
                  {static_cast<const kernels::BFloat16*>(array.storage().get()), type.elements()});
  } else {
    output.write(array.bytes());
  }
  output.commit();
}

}  // namespace launcher
