#include "ops/contents.hpp"

#include <algorithm>

#include "kernels/dispatch.hpp"
#include "kernels/random.hpp"
#include "ops/cuda/prepare.hpp"

namespace launcher::ops {
namespace {

template <typename T>
void write(const Fill& fill, T* out, std::size_t count) {
  std::fill_n(out, count, std::visit([](auto x) { return kernels::convert<T>(x); }, fill.value));
}

template <typename T>
void write(const Random& random, T* out, std::size_t count) {
  if constexpr (!kernels::Integer<T>) {
    for (std::size_t first = 0; first < count; first += 4) {
      const kernels::Four<T> values = kernels::normals<T>(random.seed, first / 4, random.scale);
      std::copy_n(std::begin(values.at), std::min<std::size_t>(4, count - first), out + first);
    }
  }
}

}  // namespace

void write_contents(const Contents& contents, const TensorType& type, void* address) {
  kernels::with_type(type.dtype, [&]<typename T>(T) {
    if (const auto* fill = std::get_if<Fill>(&contents)) {
      write(*fill, static_cast<T*>(address), type.elements());
    } else {
      write(std::get<Random>(contents), static_cast<T*>(address), type.elements());
    }
  });
}

void enqueue_contents(const Contents& contents, const TensorType& type, void* address,
                      Stream stream) {
  if (type.elements() == 0) return;
#if LAUNCHER_HAS_CUDA
  if (stream.kind() == DeviceKind::kCuda) {
    cuda::enqueue_contents(contents, type, address, stream);
    return;
  }
#endif
  stream.enqueue([contents, type, address] { write_contents(contents, type, address); });
}

void preload([[maybe_unused]] DeviceKind kind) {
#if LAUNCHER_HAS_CUDA
  if (kind == DeviceKind::kCuda) cuda::preload();
#endif
}

}  // namespace launcher::ops
