#include "ipc/socket/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>

namespace launcher::ipc {

Mapping map_sealed(int descriptor) {
  const int seals = ::fcntl(descriptor, F_GET_SEALS);
  if (seals < 0 || (seals & F_SEAL_SHRINK) == 0) {
    throw Error(ErrorCode::kInvalidArgument,
                "shared memory must be a memfd that is sealed with F_SEAL_SHRINK");
  }
  struct stat status{};
  if (::fstat(descriptor, &status) != 0 || status.st_size == 0) {
    throw Error(ErrorCode::kInvalidArgument, "the shared memory is empty");
  }
  const auto size_bytes = static_cast<std::size_t>(status.st_size);
  void* start = ::mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (start == MAP_FAILED) {
    const ErrorCode code = errno == ENOMEM ? ErrorCode::kOutOfMemory : ErrorCode::kInvalidArgument;
    throw Error(code, "cannot map the shared memory for reading and writing: " + last_failure());
  }
  return {{start, [size_bytes](void* mapped) { ::munmap(mapped, size_bytes); }}, size_bytes};
}

SharedMemory::SharedMemory(std::size_t size_bytes)
    : descriptor_(::memfd_create("launcher", MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  const auto length = static_cast<off_t>(std::max<std::size_t>(size_bytes, 1));
  if (!descriptor_ || ::ftruncate(descriptor(), length) != 0 ||
      ::fcntl(descriptor(), F_ADD_SEALS, F_SEAL_SHRINK) != 0) {
    throw system_failure("cannot create shared memory");
  }
  mapping_ = map_sealed(descriptor());
}

}  // namespace launcher::ipc
