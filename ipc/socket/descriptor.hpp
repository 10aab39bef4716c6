#pragma once

#include <unistd.h>

#include <cerrno>
#include <string>
#include <system_error>
#include <utility>

#include "launcher/error.hpp"

namespace launcher::ipc {

/// Owns a file descriptor, or nothing if it is negative.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int descriptor) noexcept : descriptor_(descriptor) {}
  Descriptor(Descriptor&& other) noexcept : descriptor_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~Descriptor() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }

  explicit operator bool() const noexcept { return descriptor_ >= 0; }
  [[nodiscard]] int get() const noexcept { return descriptor_; }
  int release() noexcept { return std::exchange(descriptor_, -1); }

 private:
  int descriptor_ = -1;
};

/// errno, in words.
inline std::string last_failure() { return std::generic_category().message(errno); }

/// A kIoError that says `action: ` and then errno in words.
inline Error system_failure(const std::string& action) {
  return {ErrorCode::kIoError, action + ": " + last_failure()};
}

}  // namespace launcher::ipc
