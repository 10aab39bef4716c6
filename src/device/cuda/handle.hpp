#pragma once

#include <memory>
#include <type_traits>

#include "device/cuda/check.hpp"

namespace launcher::device {

template <auto Destroy>
struct Destroyer {
  template <typename T>
  void operator()(T* object) const noexcept {
    log_if_failed(Destroy(object), "releasing a handle");
  }
};

/// The one owner of a CUDA object, such as Handle<cudaEvent_t, cudaEventDestroy>.
template <typename Raw, auto Destroy>
using Handle = std::unique_ptr<std::remove_pointer_t<Raw>, Destroyer<Destroy>>;

using EventHandle = Handle<cudaEvent_t, cudaEventDestroy>;
using StreamHandle = Handle<cudaStream_t, cudaStreamDestroy>;

/// It does not synchronise with the default stream. CUDA's priorities rise as they go below 0.
inline StreamHandle create_stream_handle(int cuda_priority = 0) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, cuda_priority),
        "creating a stream");
  return StreamHandle(stream);
}

}  // namespace launcher::device
