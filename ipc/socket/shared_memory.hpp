#pragma once

#include <cstddef>
#include <memory>

#include "ipc/socket/descriptor.hpp"

namespace launcher::ipc {

/// Memory that is mapped for reading and writing while `bytes` has an owner.
struct Mapping {
  std::shared_ptr<void> bytes;
  std::size_t size_bytes = 0;
};

/// Maps all of a memfd. It must be sealed against shrinking, since touching a page that its owner
/// had cut off would kill this process. Throws kInvalidArgument or kOutOfMemory.
Mapping map_sealed(int descriptor);

/// Host memory, zeros at first, that a client can share with the daemon.
class SharedMemory {
 public:
  /// Throws kIoError or kOutOfMemory.
  explicit SharedMemory(std::size_t size_bytes);

  [[nodiscard]] int descriptor() const noexcept { return descriptor_.get(); }
  [[nodiscard]] const Mapping& mapping() const noexcept { return mapping_; }
  template <typename T>
  [[nodiscard]] T* data() const noexcept {
    return static_cast<T*>(mapping_.bytes.get());
  }

 private:
  Descriptor descriptor_;
  Mapping mapping_;
};

}  // namespace launcher::ipc
