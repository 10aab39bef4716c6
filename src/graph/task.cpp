#include "launcher/task.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "launcher/error.hpp"

namespace launcher {

void Stream::require(DeviceKind wanted) const {
  if (kind() == wanted) return;
  throw Error(ErrorCode::kUnsupported,
              wanted == DeviceKind::kCuda
                  ? "a CUDA stream is needed, but this one belongs to the CPU device"
                  : "a stream of the CPU device is needed, but this one is a CUDA stream");
}

void* TaskContext::declared_address(BufferId buffer) const {
  if (std::ranges::find(writes, buffer) == writes.end() &&
      std::ranges::find(reads, buffer) == reads.end()) {
    throw Error(ErrorCode::kTaskFailed,
                fmt::format("it uses buffer #{}, which is in neither its reads nor its writes",
                            index_of(buffer)));
  }
  return addresses[index_of(buffer)];
}

}  // namespace launcher
